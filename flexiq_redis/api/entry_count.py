"""Counts a JSON array's entries as its text arrives, so that a batch with too many is refused before it is parsed."""

from itertools import accumulate, compress
from operator import countOf

_BLOCK_BYTES = 65_536
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = [(byte in b"[{") - (byte in b"]}") for byte in range(256)]
_IS_COMMA = bytes(byte == ord(",") for byte in range(256))


class EntryCount:
    """It builds no values, and checks nothing: text that is not JSON is left for the parser to refuse."""

    def __init__(self, most: int, *, depth: int) -> None:
        """`depth` is 1 for an array that is the whole text, and 2 for one that is a value of the outer object."""
        self.most, self._wanted = most, depth
        self._commas = self._depth = 0
        self._in_string, self._escape = False, b""

    def exceeded_by(self, text: bytes) -> bool:
        """Takes the next piece of the text, and says whether there are now too many entries."""
        for start in range(0, len(text), _BLOCK_BYTES):
            self._scan(text[start : start + _BLOCK_BYTES])
            if self._commas >= self.most:
                return True
        return False

    def _scan(self, block: bytes) -> None:
        block = (self._escape + block).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if block.endswith(b"\\") else b""
        pieces = block.translate(None, _NOT_STRUCTURE).split(b'"')
        structure = b"".join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        depths = list(accumulate(map(_STEPS.__getitem__, structure), initial=self._depth))
        self._commas += countOf(compress(depths, structure.translate(_IS_COMMA)), self._wanted)
        self._depth = depths[-1]
