"""Encrypts a value with the secrets that it holds, so that only who has them can read it."""

import hashlib
from collections.abc import Iterable

import msgspec

from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.masking.parts import looks_random

_KEY_ID_BYTES = 8


class SecretChangedError(WrongStateError):
    """A secret that a value was sealed with is no longer set."""


class _Envelope(msgspec.Struct, array_like=True):
    key_ids: list[bytes]
    ciphertext: bytes


def key_of(secret: str) -> bytes:
    if looks_random(secret):
        return hashlib.blake2b(secret.encode(), digest_size=32, person=b"dagwire").digest()
    # Whoever has the store can test guesses at the secret, so each guess is made slow.
    return hashlib.scrypt(secret.encode(), salt=b"dagwire", n=2**14, r=8, p=1, dklen=32)


def seal(plaintext: bytes, keys: Iterable[bytes]) -> bytes:
    from nacl.secret import SecretBox

    keys = sorted(keys)
    key = _combined(keys)
    # The nonce follows from the content, since the core has no source of randomness.
    nonce = hashlib.blake2b(plaintext, key=key, digest_size=SecretBox.NONCE_SIZE).digest()
    ciphertext = bytes(SecretBox(key).encrypt(plaintext, nonce))
    return msgspec.msgpack.encode(_Envelope([*map(_id_of, keys)], ciphertext))


def unseal(
    sealed: bytes, candidates: Iterable[tuple[str, bytes]], what: str
) -> tuple[bytes, list[str]]:
    """Gives the plaintext, and the secrets whose keys it took.

    It draws no more candidates than it needs, since some keys are slow to make.
    """
    from nacl.secret import SecretBox

    envelope, keys = msgspec.msgpack.decode(sealed, type=_Envelope), {}
    for secret, key in candidates:
        if _id_of(key) in envelope.key_ids:
            keys[secret] = key
        if len(keys) == len(envelope.key_ids):
            box = SecretBox(_combined(sorted(keys.values())))
            return box.decrypt(envelope.ciphertext), [*keys]
    raise SecretChangedError(f"{what} held a secret that has since been changed or removed")


def _combined(keys: list[bytes]) -> bytes:
    return hashlib.blake2b(b"".join(keys), digest_size=32, person=b"sealing").digest()


def _id_of(key: bytes) -> bytes:
    return hashlib.blake2b(key, digest_size=_KEY_ID_BYTES, person=b"key id").digest()
