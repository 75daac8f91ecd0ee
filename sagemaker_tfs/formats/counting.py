"""Count characters in a body. NumPy is faster at it than `bytes.count`, but slow to start."""

import numpy as np

_SHORT, _AT_ONCE = 4096, 1 << 16


def count(text: bytes, character: bytes, start: int = 0, end: int | None = None) -> int:
    if len(text) <= _SHORT:
        return text.count(character, start, end)
    codes = np.frombuffer(text, np.uint8)[start:end]
    runs = (codes[at : at + _AT_ONCE] for at in range(0, len(codes), _AT_ONCE))
    return sum(int(np.count_nonzero(run == ord(character))) for run in runs)


def line_breaks(text: bytes) -> int:
    feeds = count(text, b"\n")
    return feeds + count(text, b"\r") - text.count(b"\r\n") if b"\r" in text else feeds
