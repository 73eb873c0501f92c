"""Reads a user's file, within a limit."""

from typing import IO

from flexiq_redis.model.errors import InvalidRequest, PayloadTooLarge

SETTINGS_BYTES = 1 << 20
"""The limit for a file of settings or secrets."""
_BLOCK_BYTES = 1 << 20


def read_within(file: IO[bytes], name: str, limit: int, advice: str = "") -> str:
    """The file's text. It stops reading at the limit, so an endless pipe is refused too."""
    data = bytearray()
    while block := file.read(_BLOCK_BYTES):
        data += block
        if len(data) > limit:
            raise PayloadTooLarge(f"{name} is above the limit of {limit:,} bytes{advice and '; '}{advice}")
        if len(block) < _BLOCK_BYTES:  # a terminal would have to signal its end a second time
            break
    try:
        return str(data, "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"{name} is not UTF-8 (see byte {error.start + 1}); save it as UTF-8") from None
