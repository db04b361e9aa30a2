"""A roster of Ed25519 signing keys, by which clients know a round's keys to be each other's."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key

from fedinspect.secagg.keys import SECRET_BYTES

SIGNATURE_BYTES = 3 * SECRET_BYTES
"""The signer's public key, and then the signature itself."""


class Roster:
    """One node's signing key and all members' public keys, from files as `ssh-keygen` writes."""

    def __init__(self, signing_key: Path, members: Path) -> None:
        own = load_ssh_private_key(signing_key.read_bytes(), None)
        lines = [line.strip() for line in members.read_bytes().splitlines()]
        listed = [load_ssh_public_key(line) for line in lines if line and line[:1] != b"#"]
        usable = [key for key in listed if isinstance(key, Ed25519PublicKey)]
        if not isinstance(own, Ed25519PrivateKey) or len(usable) < len(listed):
            raise ValueError("the signing key and those of the roster must be of type ed25519")
        self._own, self._members = own, {key.public_bytes_raw(): key for key in usable}
        if own.public_key().public_bytes_raw() not in self._members:
            raise ValueError("its own signing key is not on its roster")

    def __len__(self) -> int:
        return len(self._members)

    def sign(self, occasion: str, node: int, keys: bytes) -> bytes:
        signature = self._own.sign(_statement(occasion, node, keys))
        return self._own.public_key().public_bytes_raw() + signature

    def vouches(
        self,
        occasion: str,
        nodes: Sequence[int],
        keys: Sequence[bytes],
        signatures: Sequence[bytes],
    ) -> list[bool]:
        """For each node, whether a member signed its keys for this occasion, and no other's."""
        signers = [
            self._signer(_statement(occasion, node, own), signature)
            for node, own, signature in zip(nodes, keys, signatures, strict=True)
        ]
        times = Counter(signers)
        return [signer is not None and times[signer] == 1 for signer in signers]

    def _signer(self, statement: bytes, signature: bytes) -> bytes | None:
        signer = signature[:SECRET_BYTES]
        try:
            self._members[signer].verify(signature[SECRET_BYTES:], statement)
        except KeyError, InvalidSignature:
            return None
        return signer


def _statement(occasion: str, node: int, keys: bytes) -> bytes:
    return f"fedinspect keys/{occasion}/{node}/{keys.hex()}".encode()
