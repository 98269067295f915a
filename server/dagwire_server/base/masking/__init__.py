"""The operator's secrets, and how they are kept out of all that is stored, shown or logged."""

from dagwire.execution.masking import StreamMask
from dagwire_server.base.masking.sealing import SecretChangedError
from dagwire_server.base.masking.secrets import MASK, NO_SECRETS, Secrets

__all__ = ["MASK", "NO_SECRETS", "SecretChangedError", "Secrets", "StreamMask"]
