"""The functions of `_numbers.c`. Without a C compiler, every list goes to `numbers`' fallback."""

from sagemaker_tfs.tensors.dtypes import Array


def decline(array: Array, kind: str, text: bytes, start: int, stop: int, /) -> tuple[int, ...]:
    return ()


def survey_in_python(text: bytes, start: int, stop: int, /) -> tuple[int, int, int, int]:
    for character in b'"{}':
        if (found := text.find(character, start, stop)) >= 0:
            stop = found
    opened, closed, commas = (text.count(mark, start, stop) for mark in b"[],")
    return max(start, stop), opened, opened - closed, commas


try:
    from sagemaker_tfs.formats.json import _numbers

    read_into, survey = _numbers.read_into, _numbers.survey
except ImportError:
    read_into, survey = decline, survey_in_python
IS_BUILT = read_into is not decline
