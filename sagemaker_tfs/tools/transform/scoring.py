"""Read pieces, keep a few in flight, and write their answers in order."""

import gzip
import logging
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple, cast

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.formats import arrow, tfrecord
from sagemaker_tfs.tools.harness.client import Client, Refused, media_type
from sagemaker_tfs.tools.transform import files, pieces, replies, rows, writers
from sagemaker_tfs.tools.transform.csv_pieces import CsvSplitter
from sagemaker_tfs.tools.transform.files import Source
from sagemaker_tfs.tools.transform.pieces import Piece, Splitting
from sagemaker_tfs.tools.transform.replies import CSV, JSON, JSON_LINES
from sagemaker_tfs.tools.transform.writers import Writer

log = logging.getLogger(__name__)
_COLUMNAR = (arrow.PARQUET, arrow.STREAM, arrow.FILE)
_TABLES = (CSV, JSON_LINES, JSON, arrow.PARQUET, arrow.STREAM)


@dataclass(frozen=True)
class Task:
    sources: list[Source]
    output: Path
    accept: str | None  # None: by each input's format
    is_folder: bool  # of outputs, one for each input
    names_files: bool  # one table, with each input's name beside its answers


def plan(
    given: Path, output: str, content_type: str | None, accept: str | None, include: list[str]
) -> Task:
    """Check all that can be checked before a server starts."""
    sources, path = files.find(given, content_type, include), Path(output)
    by_suffix = files.type_of(path.name)
    is_folder = output.endswith("/") or path.is_dir() or (given.is_dir() and not by_suffix)
    files.check_output(path, is_folder, given, sources)
    if not is_folder and not accept and path.suffix:
        if by_suffix not in _TABLES or files.suffix(path.name) == ".tsv":
            raise SetupError(
                "expected an output ending in .csv, .jsonl, .json, .parquet or .arrows, "
                f"got {output!r}; name its type with --accept"
            )
        accept = by_suffix
    kind = accept and media_type(accept)
    names_files = given.is_dir() and not is_folder
    if names_files and kind not in _TABLES:
        raise SetupError(f"{kind} cannot hold the files' names; name a folder as the output")
    if {kind, *(media_type(source.content_type) for source in sources)} & set(_COLUMNAR):
        _columnar()
    return Task(sources, path, accept, is_folder, names_files)


def _columnar() -> ModuleType:
    try:
        from sagemaker_tfs.tools.transform import columnar
    except ImportError:
        raise SetupError(f"Parquet or Arrow {arrow.NEEDS_PYARROW}") from None
    return columnar


class _Output:
    """One file of answers. It opens at its first write, since pieces are read ahead."""

    def __init__(self, path: Path, writer: Writer[Any], compress: bool) -> None:
        self.writer = writer
        self._path, self._compress = path, compress
        self._stack = ExitStack()
        self._file: IO[bytes] | None = None

    @property
    def file(self) -> IO[bytes]:
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._stack.enter_context(self._path.open("wb"))
            if self._compress:
                packed = gzip.GzipFile("", "wb", 6, self._file, mtime=0)
                self._file = cast(IO[bytes], self._stack.enter_context(packed))
        return self._file

    def finish(self) -> None:
        self.writer.finish(self.file)
        self._stack.close()

    def abandon(self) -> None:
        with suppress(OSError), self._stack:
            self.writer.abandon()


class _Step(NamedTuple):
    source: Source
    output: _Output
    piece: Piece | None  # None: the source has ended
    position: int  # bytes of all the input that are read


class Scorer:
    def __init__(self, task: Task, client: Client, splitting: Splitting, in_flight: int) -> None:
        self._task, self._client, self._splitting = task, client, splitting
        self._in_flight = in_flight
        self._csv = CsvSplitter(client, splitting)
        self._records = 0

    def run(self, draft: Path) -> int:
        """Return the number of records, counting a file that is sent whole as one."""
        total = sum(source.size for source in self._task.sources)
        # The pool's threads are daemons, so a call in progress never holds up Ctrl-C.
        with (
            ThreadPool(self._in_flight) as pool,
            tqdm(total=total, unit="B", unit_scale=True, disable=None, leave=False) as bar,
            logging_redirect_tqdm([logging.getLogger("sagemaker_tfs")]),
        ):
            waiting: deque[tuple[_Step, AsyncResult[Any]]] = deque()
            output = None
            try:
                for step in self._steps_then_faults(draft):
                    if isinstance(step, _Step):
                        waiting.append((step, pool.apply_async(self._answer, (step,))))
                    while waiting and (
                        not isinstance(step, _Step)
                        or sum(early.piece is not None for early, _ in waiting) > self._in_flight
                        or waiting[0][1].ready()
                    ):
                        early, result = waiting.popleft()
                        output = early.output
                        self._write(early, result)
                        bar.set_postfix_str(f"{self._records:,} records", refresh=False)
                        bar.update(early.position - bar.n)
                    if isinstance(step, SetupError):
                        raise step
            except BaseException:
                if output:
                    output.abandon()
                raise
        if not self._records:
            raise SetupError("expected records to score, got an empty input")
        return self._records

    def _steps_then_faults(self, draft: Path) -> Iterator[_Step | SetupError | None]:
        """A fault in reading waits its turn, so that the one reported is always the first."""
        try:
            yield from self._steps(draft)
        except SetupError as error:
            yield error
        yield None

    def _steps(self, draft: Path) -> Iterator[_Step]:
        task, before, output = self._task, 0, None
        for source in task.sources:
            if task.is_folder:
                output = _Output(draft / f"{source.name}.out", self._writer(source), False)
            output = output or _Output(draft, self._writer(source), files.is_gzip(task.output.name))
            with _about(source), source.path.open("rb") as file:
                piece = None
                for piece in self._split(files.inflated(file, source), source):
                    position = source.size if file.closed else file.tell()
                    yield _Step(source, output, piece, before + position)
            if piece is None and len(task.sources) > 1:
                log.warning("%s has no records", source.path)
            before += source.size
            yield _Step(source, output, None, before)

    def _split(self, stream: IO[bytes], source: Source) -> Iterator[Piece]:
        content_type, splitting = source.content_type, self._splitting
        kind = media_type(content_type)
        if kind == CSV and not splitting.as_job and self._csv.server_reads_csv:
            yield from self._csv.split(*files.lines(stream, content_type), source)
        elif kind == JSON_LINES or kind.startswith("text/"):
            lines, content_type = files.lines(stream, content_type)
            if kind == CSV:
                content_type = self._csv.type_in_job(content_type)
            found = pieces.of_lines(rows.of_lines(lines), content_type, splitting)
            for index, piece in enumerate(found):
                if index and pieces.declares_header(content_type):
                    raise SetupError(pieces.HEADER_IN_JOB)
                yield piece
        elif kind == tfrecord.MEDIA_TYPE:
            yield from pieces.of_tfrecord(stream, content_type, splitting)
        elif kind in _COLUMNAR:
            yield from _columnar().split(stream, content_type, splitting)
        else:
            yield pieces.WholeFile(content_type, stream.read())

    def _writer(self, source: Source) -> Writer[Any]:
        accept = self._task.accept or files.usual_accept(source.content_type)
        kind, opaque = media_type(accept), self._splitting.opaque_replies
        if kind in (arrow.PARQUET, arrow.STREAM):
            return cast(Writer[Any], _columnar().ArrowWriter(kind, opaque))
        if opaque and not self._task.names_files:
            return writers.Verbatim(accept, opaque)
        if kind not in _TABLES:
            raise SetupError(
                f"expected to write one of {', '.join(_TABLES)}, got {accept!r}; "
                "to join replies of any type as they come, add --as-job"
            )
        return (writers.CsvWriter if kind == CSV else writers.JsonWriter)(kind, opaque)

    def _answer(self, step: _Step) -> Any:
        if (piece := step.piece) is None:
            return None
        writer, name = step.output.writer, step.source.name if self._task.names_files else None
        accept, is_opaque = writer.accept(piece, name), self._splitting.opaque_replies
        return writer.read(piece, replies.send(self._client, piece, accept, is_opaque), name)

    def _write(self, step: _Step, result: AsyncResult[Any]) -> None:
        source, output, piece, _ = step
        if piece is None:
            if self._task.is_folder or source is self._task.sources[-1]:
                output.finish()
            return
        while not result.ready():  # a signal that another thread receives does not end a wait
            result.wait(0.1)
        try:
            output.writer.write(result.get(), output.file)
        except Refused as error:
            where = "" if piece.records is None else f"{piece.where(0, len(piece) - 1)}: "
            hint = ". --single-record would show which record" if len(piece) > 1 else ""
            raise SetupError(f"{source.path}: {where}{error}{hint}") from None
        except SetupError as error:
            raise SetupError(f"{source.path}: {error}") from None
        self._records += 1 if piece.records is None else piece.records


@contextmanager
def _about(source: Source) -> Iterator[None]:
    try:
        yield
    except (SetupError, OSError, EOFError, UnicodeError, zlib.error) as error:
        raise SetupError(f"{source.path}: {error}") from None
