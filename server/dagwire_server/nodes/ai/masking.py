"""Masks what a model is sent, and leaves the structure around it alone."""

from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import Json
from dagwire_server.nodes.ai.parts import as_content, parts_of

_LISTS = ("messages", "tools", "tool_calls")
_DEFINITIONS = ("schema", "description", "parameters")
"""The author's own text. A mask on an ordinary word in it would change what a model may answer."""


def mask_params(params: Json, secrets: Secrets) -> Json:
    """Roles and the names of keys stay, even if a secret happens to be "user".

    So does a message's `reply`, which is signed. It goes only to the provider that wrote it, and
    only if its checksum shows that nothing was put in.
    """
    masked = dict(params)
    for name, value in params.items():
        if name in _LISTS:
            masked[name] = [mask_params(item, secrets) for item in value]
        elif name in _DEFINITIONS:
            masked[name] = secrets.unnamed().mask_value(value)
        elif name in ("prompt", "content") and (parts := parts_of(value)):
            masked[name] = as_content([_mask_part(part, secrets) for part in parts])
        elif name in ("prompt", "content", "system", "arguments"):
            masked[name] = secrets.mask_value(value)
    return masked


def _mask_part(part: Json, secrets: Secrets) -> Json:
    if isinstance(part, str):
        return secrets.mask(part)
    if "url" in part:
        return {**part, "url": secrets.mask(part["url"])}
    if "data" in part:
        # A short secret turns up in base64 by chance.
        return {**part, "data": secrets.unnamed().mask(part["data"])}
    return part
