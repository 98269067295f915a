"""The web page's files. They hold no data, so they need no token."""

import hashlib
import mimetypes
from http import HTTPStatus
from pathlib import Path

from dagwire_server.api.asgi import Request, Response

_FOLDER = Path(__file__).with_name("page")
# Python's own table: the machine's may call a script plain text, which browsers refuse.
_TYPES = mimetypes.MimeTypes()
_TYPES.add_type("font/woff2", ".woff2")
_POLICY = (
    "default-src 'self'; style-src-attr 'unsafe-inline'; img-src 'self' data:; object-src 'none'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def read_assets() -> dict[str, Response]:
    """By URL path. A request only ever looks one up, so it cannot name any other file."""
    assets = {
        f"/{file.relative_to(_FOLDER).as_posix()}": _read(file)
        for file in _FOLDER.rglob("*")
        if file.is_file()
    }
    return {path.removesuffix("index.html"): asset for path, asset in assets.items()}


async def serve_asset(asset: Response, request: Request) -> Response:
    if asset.headers["etag"] in request.headers.get("if-none-match", ""):
        return Response(HTTPStatus.NOT_MODIFIED, headers=asset.headers)
    return asset


def _read(file: Path) -> Response:
    body = file.read_bytes()
    kind = _TYPES.guess_type(file.name)[0] or "application/octet-stream"
    headers = {
        "content-type": f"{kind}; charset=utf-8" if kind.startswith("text/") else kind,
        "content-security-policy": _POLICY,
        "cross-origin-opener-policy": "same-origin",
        "referrer-policy": "no-referrer",
        # Browsers revalidate at each load, so that an upgrade never mixes old and new files.
        "cache-control": "no-cache",
        "etag": f'"{hashlib.sha256(body).hexdigest()[:32]}"',
    }
    return Response(HTTPStatus.OK, body, headers)
