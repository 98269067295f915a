"""From the operator's `--blobs` to a backend.

A location is an absolute path or an s3:// URL. Each namespace has its own below the operator's.
"""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from dagwire_server.base.errors import StartupError
from dagwire_server.store.blobs.backend import Backend, one_chunk
from dagwire_server.store.blobs.folder import FolderBackend
from dagwire_server.store.blobs.ids import new_blob_id
from dagwire_server.store.blobs.s3_settings import S3_SCHEME, credential_variables
from dagwire_server.store.errors import StoreError

IN_DATABASE = ""
_S3_URL = re.compile(r"s3://[a-zA-Z0-9][\w.-]*(/(?!\.\.?(/|$))[\w.=-]+)*", re.ASCII)
_MEANT_AS_URL = re.compile(r"[A-Za-z0-9+]{2,}:/")


def parse_location(given: str) -> str:
    """Raises StartupError, which does not repeat the text, since it may hold a password."""
    if not given:
        return IN_DATABASE
    if _S3_URL.fullmatch(url := given.rstrip("/")):
        return url
    if given.startswith("file:///"):
        given = unquote(given.removeprefix("file://"))
    elif _MEANT_AS_URL.match(given):
        raise StartupError(
            "--blobs takes a folder, file:///FOLDER or s3://BUCKET/PREFIX, with letters, digits "
            "and . _ - = in the prefix. S3's credentials and endpoint go in the AWS_ variables"
        )
    return str(Path(given).resolve())


def namespace_location(root: str, namespace: str) -> str:
    return root and f"{root}/{namespace}"


def is_s3(location: str) -> bool:
    return location.startswith(S3_SCHEME)


def blobs_folder(given: str) -> Path | None:
    location = parse_location(given)
    return Path(location) if location and not is_s3(location) else None


def blobs_variables(given: str) -> set[str]:
    """The variables that would let a command read every namespace's blobs."""
    return credential_variables() if is_s3(given) else set()


async def check_writable(location: str) -> None:
    """Finds a wrong bucket, key or permission at the start. Raises StartupError."""
    try:
        # No namespace's name begins like this one.
        backend, probe = open_backend(location), f"__{new_blob_id()}"
        await backend.write(probe, one_chunk(b"probe"))
        await backend.delete(probe)
    except StoreError as error:
        raise StartupError(str(error)) from None


def open_backend(location: str) -> Backend:
    """Raises StoreError."""
    if not is_s3(location):
        return FolderBackend(Path(location))
    if not find_spec("obstore"):
        raise StoreError('blobs in S3 need another package: pip install "dagwire[s3]"')
    from dagwire_server.store.blobs.s3 import S3Backend

    return S3Backend(location)
