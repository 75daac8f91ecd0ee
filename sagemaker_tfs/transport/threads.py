"""Keep blocking and long work off a worker's event loop."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from gevent.lock import Semaphore
from gevent.threadpool import ThreadPool

_T = TypeVar("_T")


class Owner(Protocol):
    """The request for which the work is done."""

    def retain(self) -> Callable[[], None]: ...


class Threads:
    def __init__(self, most: int) -> None:
        self._pool = ThreadPool(most)
        # Requests wait here and not in the pool, so that one that ends meanwhile leaves no work.
        self._free = Semaphore(most)

    def run(self, work: Callable[[], _T], owner: Owner) -> _T:
        """A thread cannot be stopped, so it retains its owner if that is interrupted."""
        self._free.acquire()
        try:
            running = self._pool.spawn(_caught, work)
        except BaseException:
            self._free.release()
            raise
        try:
            result, error = running.get()
        except BaseException:
            settle = owner.retain()
            running.rawlink(lambda _: (self._free.release(), settle()))
            raise
        self._free.release()
        try:
            if error is not None:
                raise error
            return result  # type: ignore[no-any-return]
        finally:
            # The error's traceback would otherwise keep the request's body until a full collection.
            error = running = None


def _caught(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except Exception as error:  # gevent would print each error that it caught itself.
        return None, error
