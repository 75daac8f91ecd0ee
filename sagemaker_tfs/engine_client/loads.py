"""A worker's questions to the supervisor about models that are not loaded.

It sends `("hold", name)` or `("versions", name)`, and gets `(200, versions)` or
`(status, code, message)`. All who wait for the same answer share one connection. The supervisor
keeps a model until that closes, and gives up a load that has no room yet if it closes early.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import gevent
from gevent.event import Event

from sagemaker_tfs import errors
from sagemaker_tfs.state.control import SOCKET_NAME
from sagemaker_tfs.transport.messages import Peer
from sagemaker_tfs.transport.pool import NotSent, Pool

_Key = tuple[Literal["hold", "versions"], str]


@dataclass
class _Question:
    asker: gevent.Greenlet
    waiters: list[Callable[[], object]] = field(default_factory=list)
    answered: Event = field(default_factory=Event)
    versions: list[int] = field(default_factory=list)
    error: errors.ServingError | None = None


class Loads:
    def __init__(self, folder: Path) -> None:
        self._pool = Pool(str(folder / SOCKET_NAME))
        self._questions: dict[_Key, _Question] = {}

    def wait_for(self, name: str, pin: Callable[[], object]) -> None:
        """`pin` is called once the model is loaded, and before it can be evicted."""
        self._join(("hold", name), pin, None)

    def versions(self, name: str, timeout: float) -> list[int]:
        return self._join(("versions", name), lambda: None, timeout)

    def _join(self, key: _Key, waiter: Callable[[], object], timeout: float | None) -> list[int]:
        if (question := self._questions.get(key)) is None:
            question = self._questions[key] = _Question(gevent.Greenlet(lambda: self._ask(key)))
            question.asker.start()
        question.waiters.append(waiter)
        try:
            if not question.answered.wait(timeout):
                raise errors.Unavailable(f"the files of model {key[1]!r} are still being read")
        finally:
            question.waiters.remove(waiter)
            if not question.waiters and self._questions.get(key) is question:
                del self._questions[key]
                question.asker.kill(block=False)
        if question.error:
            raise copy(question.error)
        return question.versions

    def _ask(self, key: _Key) -> None:
        question = self._questions[key]
        try:
            connection = self._pool.take()
            try:
                peer = Peer(connection)
                peer.send(*key)
                status, *rest = peer.receive()
                if status == 200:
                    (question.versions,) = rest
                    for waiter in question.waiters:
                        waiter()
                else:
                    question.error = errors.from_code(*rest)
                    question.error.status = status
            finally:
                self._pool.give_back(connection, reusable=False)
        except (OSError, NotSent) as error:
            question.error = errors.Unavailable(f"cannot ask for model {key[1]!r} now: {error}")
        if self._questions.get(key) is question:
            del self._questions[key]
        question.answered.set()
