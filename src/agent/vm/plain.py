"""Takes a terminal's codes out of output. Inside a Secret they would hide it from the mask."""

import re

# No sequence goes past the end of its line, so one that is left open swallows nothing.
_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|[\]PX^_][^\a\x1b\n]{0,2048}(?:\a|\x1b\\)|[()][0-9A-B])")
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]{0,64}[ -/]?|[\]PX^_][^\a\x1b\n]{0,2048}\x1b?|[()])?\Z")
_LONGEST_SEQUENCE = 2052
_CONTROLS = bytes(byte for byte in [*range(32), 127] if byte not in b"\t\n\r")


def plain(text: bytes) -> bytes:
    if b"\x1b" in text:
        text = _SEQUENCE.sub(b"", text)
    return text.translate(None, _CONTROLS)


class PlainStream:
    def __init__(self) -> None:
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        """Holds back a sequence that the next piece may finish."""
        text = self._held + piece
        unfinished = _UNFINISHED.search(text, max(len(text) - _LONGEST_SEQUENCE, 0))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return plain(text[:cut])

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return plain(held)
