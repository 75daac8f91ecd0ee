from sagemaker_tfs.tensors.dtypes import Array

def read_into(array: Array, kind: str, text: bytes, start: int, stop: int, /) -> tuple[int, ...]:
    """Fill the whole array from `text[start:stop]`, and return the shape, or () to decline."""

def survey(text: bytes, start: int, stop: int, /) -> tuple[int, int, int, int]:
    """Go as far as a quote or a brace. Return that place, the lists begun, those of them that are
    still open, and the commas.
    """
