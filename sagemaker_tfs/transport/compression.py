"""Content-Encoding, within a limit on the inflated size."""

import gzip
import io
import zlib
from collections.abc import Iterator

from sagemaker_tfs.budget import UNMETERED, Meter
from sagemaker_tfs.errors import InvalidInput, TooLarge, UnsupportedMedia, quoted
from sagemaker_tfs.settings import MEGABYTE

_KEPT_WHILE_COUNTING = 8 * MEGABYTE
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_INPUT_AT_ONCE = 16 * 1024
_OUTPUT_AT_ONCE = 256 * 1024
_INFLATED = "the decompressed body"


def body_too_large(what: str, limit: int) -> TooLarge:
    return TooLarge(
        f"{what} is over the limit of {limit / MEGABYTE:g} MB (SAGEMAKER_TFS_MAX_BODY_MB)"
    )


def inflate(
    body: bytes, encoding: str, limit: int, meter: Meter = UNMETERED, factor: int = 1
) -> bytes:
    """The result is charged for `factor` times, as a body of its size would have been."""
    encoding = encoding.strip().lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise UnsupportedMedia(f"Content-Encoding must be gzip or deflate, got {quoted(encoding)}")
    # A large result is counted first and inflated again, so that a bomb costs no memory.
    inflated, size = io.BytesIO(), 0
    for piece in _pieces(body, encoding, meter):
        if (size := size + len(piece)) > limit:
            raise body_too_large(_INFLATED, limit)
        if size <= _KEPT_WHILE_COUNTING:
            inflated.write(piece)
    meter.charge(factor * size, _INFLATED)
    if size > _KEPT_WHILE_COUNTING:
        inflated.seek(0)
        inflated.writelines(_pieces(body, encoding, meter))
    return inflated.getvalue()


def deflate(body: bytes, encoding: str) -> bytes:
    return gzip.compress(body, 1) if encoding == "gzip" else zlib.compress(body, 1)


def _pieces(body: bytes, encoding: str, meter: Meter) -> Iterator[bytes]:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        for start in range(0, len(body), _INPUT_AT_ONCE):
            pending = body[start : start + _INPUT_AT_ONCE]
            while pending:
                if stream.eof:  # gzip files may be concatenated
                    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
                meter.check()
                yield stream.decompress(pending, _OUTPUT_AT_ONCE)
                pending = stream.unused_data if stream.eof else stream.unconsumed_tail
    except zlib.error as error:
        raise InvalidInput(f"expected a {encoding} body, got {quoted(body)}: {error}") from None
    if not stream.eof:
        raise InvalidInput(f"expected a whole {encoding} body, but it ends at byte {len(body)}")
