"""Send each record to the server under test, and judge its reply."""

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
_Pair = tuple[Response, Response]


@dataclass(frozen=True)
class Replay:
    send: Send
    against: Send | None  # answers in place of the recording
    overrides: Mapping[str, str]
    tolerance: Tolerance
    tally: Tally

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
        fields = {name: value for name, value in fields.items() if value}
        body = record.request.body
        expected = self.against(body, fields) if self.against else Response(200, *recorded)
        return expected, self.send(body, fields)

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
            self.tally.compared(record, compare(expected, got, self.tolerance))


def _status(response: Response) -> str:
    return "an answer" if response.ok else f"{response.status} ({response.message[:300]})"
