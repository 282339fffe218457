"""The file $TPUQ_RESULT."""

from __future__ import annotations

import json
import os
import stat
from pathlib import Path
from typing import NoReturn

from .mask import Masker

MOST_BYTES = 2048


def result_fields(path: Path, masker: Masker) -> dict[str, str]:
    try:
        return {"result": _masked(_read(path), masker).decode()}
    except FileNotFoundError:
        return {}
    except OSError as error:
        return {"resultError": f"$TPUQ_RESULT cannot be read: {error.strerror}."}
    except ValueError as error:
        return {"resultError": f"$TPUQ_RESULT {error}."}


def _read(path: Path) -> bytes:
    # Any user may write here, so a link must not lead to root's files, nor a FIFO block the agent.
    if not stat.S_ISREG(path.lstat().st_mode):
        raise ValueError("is not a regular file")
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(MOST_BYTES + 1)


def _masked(text: bytes, masker: Masker) -> bytes:
    _parse(text)
    try:
        text = masker.mask_whole(text.strip())
        # JSON has many ways to escape a character, and the mask knows only the usual ones.
        usual = json.dumps(_parse(text), ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        if masker.mask_whole(usual) != usual:
            text = masker.mask_whole(usual)
        _parse(text)
    except ValueError as error:
        raise ValueError(f"has the value of a Secret, and with that masked it {error}") from None
    return text


def _parse(text: bytes) -> object:
    if len(text) > MOST_BYTES:
        raise ValueError(f"is larger than {MOST_BYTES} bytes")
    try:
        value = json.loads(text.decode(), parse_constant=_refuse)
    except UnicodeDecodeError:
        raise ValueError("is not JSON: it is not UTF-8") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError("is not a JSON object")  # noqa: TRY004
    return value


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"is not JSON, which has no {constant}: write a string")
