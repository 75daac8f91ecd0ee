"""Show that a long wait is still going on."""

import logging
import time

log = logging.getLogger(__name__)
REPEAT_SECONDS = 30.0


class Progress:
    def __init__(self, subject: str) -> None:
        self._subject, self.status = subject, ""
        self._began = self._logged = time.monotonic()

    def show(self, status: str) -> None:
        """Log a new status at once, and an unchanged one at intervals."""
        now = time.monotonic()
        if status != self.status:
            log.info("%s is %s", self._subject, status)
        elif now - self._logged >= REPEAT_SECONDS:
            minutes, seconds = divmod(int(now - self._began), 60)
            log.info("%s is still %s after %d:%02d", self._subject, status, minutes, seconds)
        else:
            return
        self.status, self._logged = status, now
