"""Keep a body on disk while it has no reservation, because its size was not known beforehand."""

import tempfile
from contextlib import suppress

from sagemaker_tfs.budget import COPIES, UNCOUNTED
from sagemaker_tfs.errors import Unavailable


class Spool:
    """A small body stays in memory."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(UNCOUNTED // COPIES)  # noqa: SIM115

    def write(self, data: bytes) -> None:
        try:
            if len(data) > UNCOUNTED:  # It would otherwise be copied in memory first.
                self._file.rollover()
            self._file.write(data)
            self._file.flush()
        except OSError as cause:
            raise Unavailable(f"cannot keep the body on disk: {cause.strerror}") from None

    def read(self) -> bytes:
        with self._file as file:
            file.seek(0)
            return file.read()

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
