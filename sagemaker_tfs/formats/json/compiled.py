"""The functions of `_numbers.c`, or slower stand-ins if it was installed without a C compiler."""

import numpy as np

from sagemaker_tfs.tensors.dtypes import Array

_BYTES_AT_ONCE = 1 << 17


def decline(array: Array, kind: str, text: bytes, start: int, stop: int, /) -> tuple[int, ...]:
    return ()


def survey_with_numpy(text: bytes, start: int, stop: int, /) -> tuple[int, int, int, int]:
    for character in b'"{}':
        if (found := text.find(character, start, stop)) >= 0:
            stop = found
    lists = depth = commas = 0
    for position in range(start, stop, _BYTES_AT_ONCE):
        piece = np.frombuffer(text, np.uint8, min(stop - position, _BYTES_AT_ONCE), position)
        opened, closed, parted = (int(np.count_nonzero(piece == mark)) for mark in b"[],")
        lists, depth, commas = lists + opened, depth + opened - closed, commas + parted
    return max(start, stop), lists, depth, commas


try:
    from sagemaker_tfs.formats.json import _numbers

    read_into, survey = _numbers.read_into, _numbers.survey
except ImportError:
    read_into, survey = decline, survey_with_numpy
IS_BUILT = read_into is not decline
