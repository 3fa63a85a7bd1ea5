"""Tells a file that was cut short from a whole one. libsndfile reads either without complaint."""

from __future__ import annotations

import os
import re
from pathlib import Path

# Programs that write to a pipe cannot go back to the header, and leave a size near one of these.
_PLACEHOLDER_BYTES = (2**31, 2**32, 0x7F000000)
# Some writers count the header into the size of the audio.
_SLACK_BYTES = 64
_SIZES = r"^\s*(?:{})\s*: (\d+)(?: \(should be (\d+)\))?"
_AUDIO_SIZES = re.compile(_SIZES.format("data|SSND|Data Size"), re.M)
_FILE_SIZES = re.compile(_SIZES.format("RIFF|riff|Riff size|FORM"), re.M)
_MAX_OGG_PAGE_BYTES = 27 + 255 + 255 * 255


def is_truncated(path: Path, container: str, log: str) -> bool:
    """`log` is what libsndfile noted while it opened the file."""
    if container == "OGG":
        return _ends_inside_a_page(path)
    # The size of the whole file is the second choice: losing only a closing tag does no harm.
    sizes = [] if container in ("W64", "RF64") else _AUDIO_SIZES.findall(log)
    return any(
        held
        and int(claimed) - int(held) > _SLACK_BYTES
        and all(abs(int(claimed) - size) > 8192 for size in _PLACEHOLDER_BYTES)
        for claimed, held in sizes or _FILE_SIZES.findall(log)
    )


def _ends_inside_a_page(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_OGG_PAGE_BYTES))
        tail = file.read()
    if (start := tail.rfind(b"OggS\0")) < 0:
        return False
    page = tail[start:]
    return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])


def mp3_states_its_length(path: Path) -> bool:
    """Without a Xing or Info frame, the length that libsndfile gives is a guess."""
    with path.open("rb") as file:
        tag = file.read(10)
        tag_bytes = 10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1]))
        file.seek(tag_bytes if tag.startswith(b"ID3") else 0)
        return re.search(b"Xing|Info", file.read(64)) is not None
