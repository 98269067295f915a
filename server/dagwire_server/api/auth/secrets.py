"""The server's own token, and the secrets of named ones."""

import base64
import hashlib
import hmac
import os
import re
import secrets
import tempfile

from dagwire import local
from dagwire_server.base.errors import StartupError
from dagwire_server.base.text import decode_text

NAMED_SECRET = re.compile(r"dw_[A-Za-z0-9_-]{43}")


def hash_of(secret: str) -> bytes:
    """A named token's secret cannot be guessed, so it needs neither salt nor a slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def derive_secret(key: str, seed: bytes) -> str:
    digest = hmac.digest(key.encode(), seed, "sha256")
    return f"dw_{base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def new_token() -> str:
    return secrets.token_urlsafe(32)


def resolve_token(given: str) -> str:
    """The operator's token, or else the one in the user's token file."""
    path = local.token_file()
    try:
        if not given and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The file is private from the start, and is complete before another server sees it.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                draft.write(new_token())
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
    except FileExistsError:
        pass
    except OSError as error:
        raise StartupError(f"cannot write {path}: {error.strerror}; set DAGWIRE_TOKEN") from None
    try:
        token = (given or decode_text(path.read_bytes(), errors="replace")).strip()
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}; set DAGWIRE_TOKEN") from None
    if not re.fullmatch(r"[!-~]+", token):
        source = "DAGWIRE_TOKEN" if given else path
        raise StartupError(f"the token in {source} must be printable ASCII, without spaces")
    return token
