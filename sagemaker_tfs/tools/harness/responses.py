"""What a server answered."""

from typing import NamedTuple

import orjson


class Response(NamedTuple):
    """A reply of any status."""

    status: int
    body: bytes
    content_type: str
    attributes: str = ""  # its X-Amzn-SageMaker-Custom-Attributes
    seconds: float | None = None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def message(self) -> str:
        try:
            return str(orjson.loads(self.body)["error"])
        except (ValueError, LookupError, TypeError):
            return self.body[:2048].decode(errors="replace")
