"""Masks the values of Secrets in output that arrives in pieces."""

from __future__ import annotations

import json
import re
from typing import Iterable, Iterator
from urllib.parse import quote, quote_plus

from .plain import plain

MASK = b"***"
# A shorter line or piece of a secret cannot be told from ordinary text.
SHORTEST_PIECE = 8
# A longer secret is recognized by its lines and pieces, however it is escaped.
LONGEST_ESCAPED = 1024


def forms_of(secret: bytes) -> set[bytes]:
    """The texts in which a secret may be printed."""
    whole = secret.strip()
    forms = {whole}
    # Programs indent or prefix lines, `set -x` rewrites quotes, and a script may print one string of a JSON key.
    for piece in whole.split(b"\n") + re.split(b"[\n'\"]", whole):
        if len(piece.strip()) >= SHORTEST_PIECE:
            forms.add(piece.strip())
    if len(whole) <= LONGEST_ESCAPED:
        text = whole.decode(errors="replace")
        escaped = [json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]]
        escaped += [quote(whole), quote(whole, safe=""), quote_plus(whole)]
        forms.update(form.encode() for form in escaped)
        forms.add(whole.replace(b"\\", b"\\\\").replace(b'"', b'\\"'))
    return {plain(form) for form in forms} - {b""}


class Masker:
    def __init__(self, secrets: Iterable[bytes]) -> None:
        self._forms = {form for secret in secrets for form in forms_of(secret)}
        # The end of the output so far, while it may be the beginning of a secret.
        self._held = b""
        # Where in that the last mask ends, unless other text has followed it.
        self._mask_end: int | None = None

    def feed(self, piece: bytes) -> bytes:
        """The output that no later piece can change."""
        text = self._held + piece
        cut = min((_unfinished_start(text, form) for form in self._forms), default=len(text))
        shown, mask_end = self._mask(text, cut, self._mask_end)
        self._held = text[cut:]
        self._mask_end = mask_end - cut if mask_end is not None and mask_end >= cut else None
        return shown

    def rest(self) -> bytes:
        """What stands for the output that is held back, if no more comes."""
        return MASK if self._held and self._mask_end is None else b""

    def finish(self) -> bytes:
        rest = self.rest()
        self._held, self._mask_end = b"", None
        return rest

    def mask_whole(self, text: bytes) -> bytes:
        """For a text that is complete, and no part of the output."""
        return self._mask(text, len(text), None)[0]

    def _mask(self, text: bytes, cut: int, mask_end: int | None) -> tuple[bytes, int | None]:
        # All are found before any is masked, or the mask of one would hide another that overlaps it.
        spans = sorted((start, start + len(form)) for form in self._forms for start in _starts(text, form, cut))
        shown = []
        for start, end in spans:
            if mask_end is None or start > mask_end:
                shown += [text[mask_end or 0 : start], MASK]
            mask_end = max(end, mask_end or 0)
        shown.append(text[mask_end or 0 : cut])
        return b"".join(shown), mask_end


def _starts(text: bytes, form: bytes, before: int) -> Iterator[int]:
    start = text.find(form)
    while 0 <= start < before:
        yield start
        start = text.find(form, start + 1)


def _unfinished_start(text: bytes, form: bytes) -> int:
    """Where the text's longest ending starts that is a beginning of the form, and not all of it."""
    view = memoryview(text)
    start = text.find(form[:1], max(len(text) - len(form) + 1, 0))
    while start >= 0 and not form.startswith(view[start:]):
        start = text.find(form[:1], start + 1)
    return start if start >= 0 else len(text)
