"""Recode a body as UTF-8, from the charset that its content type names."""

import codecs
import encodings
import io
import pkgutil
from encodings.aliases import aliases
from functools import cache

from sagemaker_tfs.budget import Meter
from sagemaker_tfs.errors import InvalidInput, UnsupportedMedia, quoted

_PIECE_BYTES = 1 << 20
# Python has these codecs too, but no file is saved in them, and some take quadratic time.
_NOT_CHARSETS = {
    *("aliases", "charmap", "idna", "mbcs", "oem", "punycode", "undefined"),
    *("raw_unicode_escape", "rot_13", "unicode_escape"),
}
_MARKS = {
    "utf_16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf_32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
}


def as_utf8(data: bytes, charset: str, what: str, meter: Meter) -> bytes:
    if charset.lower() in ("utf-8", "utf8"):
        return data
    codec = _codec(charset)
    if codec in _MARKS and not data.startswith(_MARKS[codec]):
        codec += "_le"  # as bytes.decode reads it; the incremental decoder would refuse it
    decoder, recoded = codecs.getincrementaldecoder(codec)(), io.BytesIO()
    for start in range(0, len(data), _PIECE_BYTES):
        meter.check()
        end = start + _PIECE_BYTES
        try:
            piece = decoder.decode(data[start:end], end >= len(data)).encode()
        except ValueError as error:
            place = f" after byte {start}" if start else ""
            raise InvalidInput(f"expected {what} in {quoted(charset)}{place}: {error}") from None
        meter.charge(len(piece), "the body as UTF-8")
        recoded.write(piece)
    return recoded.getvalue()


def _codec(charset: str) -> str:
    """codecs.lookup would remember, for good, every unknown name that a client sent."""
    name = encodings.normalize_encoding(charset.lower())
    name = aliases.get(name) or aliases.get(name.replace(".", "_")) or name
    if name not in _charsets():
        raise UnsupportedMedia(
            f"expected a known charset, such as utf-8, utf-16 or cp1252, got {quoted(charset)}"
        )
    return name


@cache
def _charsets() -> frozenset[str]:
    names = {module.name for module in pkgutil.iter_modules(encodings.__path__)}
    return frozenset(name for name in names - _NOT_CHARSETS if not name.endswith("_codec"))
