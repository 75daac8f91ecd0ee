"""Send each record to the server under test, and judge its reply."""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from multiprocessing.pool import AsyncResult, ThreadPool

from tqdm import tqdm

from sagemaker_tfs.errors import SetupError, quoted
from sagemaker_tfs.tools.harness.client import Response
from sagemaker_tfs.tools.replay import captures
from sagemaker_tfs.tools.replay.captures import CaptureFile, Record, Unusable
from sagemaker_tfs.tools.replay.comparison import Difference, Tolerance, compare
from sagemaker_tfs.tools.replay.tally import Tally

Fields = dict[str, str]  # named as in InvokeEndpoint
Send = Callable[[bytes, Fields], Response]
_VERSION = re.compile("tfs-model-(version|label)", re.IGNORECASE)
_Pair = tuple[Response, Response]


@dataclass(frozen=True)
class Replay:
    send: Send
    against: Send | None  # answers in place of the recording
    overrides: Mapping[str, str]
    tolerance: Tolerance
    tally: Tally
    against_attributes: str | None = None  # They are for `against`, and not for `send`.

    def run(self, files: Sequence[CaptureFile], in_flight: int, limit: int | None) -> None:
        with tqdm(
            total=sum(file.size for file in files),
            unit="B",
            unit_scale=True,
            mininterval=0.2 if sys.stderr.isatty() else 10,  # A log needs few lines.
            delay=0 if sys.stderr.isatty() else 10,
            miniters=0,
            leave=False,
        ) as bar:
            items = chain.from_iterable(captures.read(file, bar.update) for file in files)
            self._send_all(islice(items, limit), in_flight, bar.set_postfix)

    def _send_all(
        self, items: Iterable[Record | Unusable], in_flight: int, show: Callable[..., object]
    ) -> None:
        sent: deque[tuple[Record, AsyncResult[_Pair]]] = deque()
        # Unlike an executor's, these threads do not hold up Ctrl-C while a server is silent.
        with ThreadPool(in_flight) as pool:
            for item in items:
                if isinstance(item, Unusable):
                    self.tally.unusable(item)
                elif isinstance(item.reply, str) and not self.against:
                    self.tally.unusable(Unusable(item.place, item.reply))
                else:
                    sent.append((item, pool.apply_async(self._ask, (item,))))
                if len(sent) >= in_flight:
                    self._judge(*sent.popleft())
                    show(self.tally.counts, refresh=False)
            while sent:
                self._judge(*sent.popleft())

    def _ask(self, record: Record) -> _Pair:
        recorded = captures.Payload(b"", "") if isinstance(record.reply, str) else record.reply
        fields = {
            "ContentType": record.request.content_type,
            "Accept": recorded.content_type,  # A capture holds no Accept header.
            "CustomAttributes": record.attributes,
            **self.overrides,
        }
        body, expected = record.request.body, Response(200, *recorded)
        if self.against:
            theirs = dict(fields)
            if self.against_attributes is not None:
                theirs["CustomAttributes"] = _merged(record.attributes, self.against_attributes)
                ours = self.overrides.get("CustomAttributes", "")
                fields["CustomAttributes"] = _merged(record.attributes, ours)
            expected = self.against(body, _given(theirs))
        return expected, self.send(body, _given(fields))

    def _judge(self, record: Record, replies: AsyncResult[_Pair]) -> None:
        try:
            expected, got = replies.get()
        except SetupError as error:
            raise SetupError(f"at {record.place}: {error}") from None
        self.tally.timed(expected, got)
        if expected.status == got.status and 400 <= got.status < 500:
            # Two servers that know no such model would otherwise agree on everything.
            reason = f"both servers refused it with {got.status}"
            self.tally.unusable(Unusable(record.place, reason, quoted(got.message)))
        elif not (expected.ok and got.ok):
            self.tally.failed(record, Difference("status", _status(expected), _status(got)))
        elif not (expected.body or got.body):
            self.tally.unusable(Unusable(record.place, "both replies are empty"))
        else:
            outcome = compare(expected, got, self.tolerance)
            if not outcome.worst and self._is_one_version(expected, got):
                reason = "one version gave both replies, which proves nothing"
                self.tally.unusable(Unusable(record.place, reason, got.attributes))
            else:
                self.tally.compared(record, outcome)

    def _is_one_version(self, expected: Response, got: Response) -> bool:
        """A server that was asked for two versions may have been asked for its default twice."""
        asked = (self.against_attributes or "") + self.overrides.get("CustomAttributes", "")
        return (
            self.against is self.send
            and bool(_VERSION.search(asked))
            and "tfs-model-version=" in got.attributes
            and expected.attributes == got.attributes
        )


def _merged(recorded: str, given: str) -> str:
    """A record keeps its model and its signature, so that only the versions differ."""
    pairs = recorded.split(",")
    if _VERSION.search(given):
        pairs = [pair for pair in pairs if not _VERSION.search(pair)]
    return ",".join(filter(None, (*pairs, given)))  # The last of a repeated key wins.


def _given(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value}


def _status(response: Response) -> str:
    return "an answer" if response.ok else f"{response.status} ({response.message[:300]})"
