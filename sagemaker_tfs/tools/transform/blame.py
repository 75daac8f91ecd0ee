"""Find the record that made a piece fail, by halving the piece."""

import re
from collections.abc import Callable

from sagemaker_tfs.tools.harness.client import Refused, media_type
from sagemaker_tfs.tools.transform.pieces import Piece
from sagemaker_tfs.tools.transform.replies import CSV

# Counted within the part that was sent, so of no use to the reader.
_PLACE = re.compile(r"^(CSV line|instance|example|record|row|line) \d+[:,] |(?<= at )line \d+, ")


def explain(piece: Piece, error: Refused, attempt: Callable[[Piece], object]) -> str:
    """Return the error's message, after its place in the whole file."""

    def failure(start: int, stop: int) -> Refused | None:
        try:
            attempt(piece.part(start, stop))
        except Refused as error:
            return error
        return None

    if message := piece.relocate(str(error)):
        return message
    if len(piece) == 1:
        return _at(piece.where(0, 0), error)
    low, high = 1, len(piece)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if failure(low, middle) else (middle, high)
    if not (found := failure(low, high)):
        return (
            f"{piece.where(0, len(piece) - 1)}: {error}. No one record causes this; "
            "try a smaller --piece-mb, or --single-record"
        )
    if low == 1 and (first := failure(1, 1)):
        # A header fails alone for want of data, so a fault that differs may be the next row's.
        if media_type(piece.content_type) == CSV and str(first) != str(found):
            return _at(piece.where(0, 1), found)
        return _at(piece.where(0, 0), first)
    return _at(piece.where(low, low), found)


def _at(where: str, error: Refused) -> str:
    return f"{where}: {_PLACE.sub('', str(error))}" if where else str(error)
