"""Read an endpoint's logs from CloudWatch, where each instance has a stream."""

import logging
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from botocore.exceptions import ClientError

from sagemaker_tfs.errors import SetupError, printable
from sagemaker_tfs.tools.aws.api import Api
from sagemaker_tfs.tools.aws.plan import Request
from sagemaker_tfs.tools.aws.session import doing

log = logging.getLogger(__name__)
POLL_SECONDS = 3.0
# One instance's events can arrive after another's newer ones, so each poll looks back this far.
_OVERLAP_MS = 60_000


def read(api: Api, name: str, since_seconds: int, follow: bool) -> Iterator[Request]:
    """Yield each event once, the oldest first, apart from those that arrive late."""
    group = f"/aws/sagemaker/Endpoints/{name}"
    start = max(0, int(time.time() * 1000) - since_seconds * 1000)
    seen: dict[tuple[str, str], int] = {}
    is_waiting = False
    with doing(f"read {group}"):
        pages = api.client("logs").get_paginator("filter_log_events")
        while True:
            try:
                for page in pages.paginate(logGroupName=group, startTime=start):
                    for event in sorted(page["events"], key=lambda event: event["timestamp"]):
                        if (key := (event["logStreamName"], event["eventId"])) not in seen:
                            seen[key] = event["timestamp"]
                            yield event
                    newest = min(max(seen.values(), default=0), int(time.time() * 1000))
                    start = max(start, newest - _OVERLAP_MS)
                    seen = {key: stamp for key, stamp in seen.items() if stamp >= start}
            except ClientError as error:
                if error.response.get("Error", {}).get("Code") != "ResourceNotFoundException":
                    raise
                missing = f"there is no log group {group} in {api.session.region_name}"
                if not follow:
                    raise SetupError(
                        f"{missing}: the endpoint has never started, or its role may not write logs"
                    ) from None
                if not is_waiting:
                    log.warning("%s yet; waiting for it", missing)
                is_waiting = True
            if not follow:
                return
            time.sleep(POLL_SECONDS)


def lines(event: Request) -> list[str]:
    """Each line names its source, so that no text in a message can pass for another event."""
    moment = datetime.fromtimestamp(event["timestamp"] // 1000, UTC)
    source = f"{moment:%Y-%m-%dT%H:%M:%SZ} {event['logStreamName']}"
    message = event["message"].replace("\r\n", "\n").removesuffix("\n")
    return [printable(f"{source} {line.expandtabs()}") for line in message.split("\n")]
