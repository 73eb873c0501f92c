"""The keys that seal payloads, and the envelope that they are sealed in."""

import base64
import hmac
import os
import re
from collections.abc import Mapping
from typing import Self

from flexiq_redis.model.errors import InvalidRequest, KeyMissing, UndecodablePayload

# No UTF-8 text starts with 0xFF. The second byte is the envelope's version.
SEALED = b"\xff\x01"

_NONCE_BYTES = 12
_TAG_BYTES = 16
_KEY_BYTES = 32
# Shorter than a key in base64, so a key written where its id belongs is never taken for one and shown.
_KEY_ID = r"[A-Za-z0-9_.-]{1,32}"


def is_sealed(data: bytes) -> bool:
    return data[:2] == SEALED


def missing_key(data: bytes) -> KeyMissing:
    """The error for sealed bytes whose key this process lacks."""
    key_id, _ = read_header(data)
    return KeyMissing(f"the data is encrypted with the key {key_id!r}; add that key to FLEXIQ_ENCRYPTION_KEY")


def read_header(data: bytes) -> tuple[str, int]:
    """The key id of an envelope, and where its nonce starts."""
    end = 3 + int.from_bytes(data[2:3])
    key_id = data[3:end].decode("latin-1")
    if len(data) < end + _NONCE_BYTES + _TAG_BYTES or not re.fullmatch(_KEY_ID, key_id):
        raise UndecodablePayload("the encrypted data is damaged or cut short")
    return key_id, end


class Keyring:
    """AES-256-GCM keys by id. The first seals; all of them open."""

    __slots__ = ("_ciphers", "_digest_key", "_prefix", "_sealer", "ids", "text")

    def __init__(self, keys: Mapping[str, bytes]) -> None:
        if not keys:
            raise InvalidRequest("the encryption keyring is empty; write it as id:base64[,id:base64...]")
        for position, (key_id, key) in enumerate(keys.items(), 1):
            if not re.fullmatch(_KEY_ID, key_id):
                raise InvalidRequest(
                    f"the id of encryption key {position} must be 1 to 32 letters, digits, '_', '.' or '-'"
                )
            if len(key) != _KEY_BYTES:
                raise InvalidRequest(
                    f"encryption key {position} is {len(key)} bytes, not {_KEY_BYTES}; "
                    "make one with 'openssl rand -base64 32'"
                )
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        except ImportError as error:
            raise InvalidRequest(
                "encryption needs the crypto extra; run: pip install 'flexiq-redis[crypto]'"
            ) from error
        self.ids: tuple[str, ...] = tuple(keys)
        self.text = ",".join(f"{key_id}:{base64.b64encode(key).decode()}" for key_id, key in keys.items())
        """As `parse` reads it."""
        first = self.ids[0]
        self._ciphers = {key_id: AESGCM(key) for key_id, key in keys.items()}
        self._sealer = self._ciphers[first]
        self._prefix = SEALED + bytes([len(first)]) + first.encode()
        self._digest_key = hmac.digest(keys[first], b"flexiq fingerprint", "sha256")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `id:base64[,id:base64...]`. Errors name a key by its position, never by its text."""
        keys: dict[str, bytes] = {}
        entries = [entry for entry in text.removeprefix("\ufeff").split(",") if entry.strip()]
        for position, entry in enumerate(entries, 1):
            key_id, colon, encoded = (part.strip() for part in entry.partition(":"))
            if not colon:
                raise InvalidRequest(f"encryption key {position} has no id; write it as id:base64")
            if key_id in keys:
                raise InvalidRequest(f"encryption key {position} repeats the id of an earlier key")
            try:
                keys[key_id] = base64.b64decode(encoded.replace("-", "+").replace("_", "/"), validate=True)
            except ValueError:
                raise InvalidRequest(f"encryption key {position} is not valid base64") from None
        return cls(keys)

    def seal(self, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return self._prefix + nonce + self._sealer.encrypt(nonce, data, self._prefix)

    def unseal(self, data: bytes) -> bytes:
        key_id, start = read_header(data)
        cipher = self._ciphers.get(key_id)
        if cipher is None:
            raise missing_key(data)
        body = start + _NONCE_BYTES
        try:
            return cipher.decrypt(data[start:body], data[body:], data[:start])
        except Exception as error:  # InvalidTag, which cannot be named without importing the extra
            raise UndecodablePayload(
                f"the key {key_id!r} does not open the data: it was altered, or another key has that id"
            ) from error

    def digest(self, data: bytes) -> str:
        """A digest that nobody without the first key can match against guesses."""
        return hmac.digest(self._digest_key, data, "sha256").hex()

    def __repr__(self) -> str:
        return f"Keyring(ids={self.ids!r})"
