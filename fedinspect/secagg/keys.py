"""Key agreement (X25519) and sealed messages (AES-GCM). Keys come from the operating system."""

import hashlib
import secrets
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SECRET_BYTES = 32


def new_secret() -> bytes:
    return secrets.token_bytes(SECRET_BYTES)


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def agree(secret: bytes, public_keys: Iterable[bytes]) -> list[bytes]:
    """The 32-byte key shared with the owner of each public key."""
    private = X25519PrivateKey.from_private_bytes(secret)
    points = (private.exchange(X25519PublicKey.from_public_bytes(key)) for key in public_keys)
    return [hashlib.blake2s(point, person=b"secagg-1").digest() for point in points]


def checked_pair(both: bytes) -> bytes:
    """A client's two public keys, or a ValueError if no secret can be agreed with one of them."""
    if not isinstance(both, bytes) or len(both) != 2 * SECRET_BYTES:
        raise ValueError("not two keys")
    agree(new_secret(), (both[:SECRET_BYTES], both[SECRET_BYTES:]))
    return both


def seal(key: bytes, sender: int, message: bytes, context: bytes) -> bytes:
    return AESGCM(key).encrypt(_nonce(sender), message, context)


def unseal(key: bytes, sender: int, sealed: bytes, context: bytes) -> bytes:
    """The message, or b"" if it is damaged or was sealed in another context."""
    try:
        return AESGCM(key).decrypt(_nonce(sender), sealed, context)
    except InvalidTag:
        return b""


def _nonce(sender: int) -> bytes:
    # A pair's key is new each round, and each end seals one message with it.
    return sender.to_bytes(12)
