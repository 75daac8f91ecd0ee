"""A worker's questions to the supervisor about models that are not loaded.

`hold` loads a model, and `versions` lists those on disk. All who wait for the same answer share one
connection. The supervisor keeps a model until that closes, and gives up a load that has no room yet
if it closes early.

A request that holds other models also keeps sending `may_wait`, on a connection of its
own. An error tells it to give up, since the load may be waiting for those very models.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import gevent
from gevent.event import Event

from sagemaker_tfs import errors
from sagemaker_tfs.state.control import ControlClient

_Key = tuple[Literal["hold", "versions"], str]
_MAY_WAIT_SECONDS = 0.5


@dataclass
class _Question:
    asker: gevent.Greenlet
    waiters: list[Callable[[], object]] = field(default_factory=list)
    answered: Event = field(default_factory=Event)
    versions: list[int] = field(default_factory=list)
    error: errors.ServingError | None = None

    def succeed(self, versions: list[int] | None) -> None:
        self.versions = versions or []
        for waiter in self.waiters:
            waiter()


class Loads:
    def __init__(self, folder: Path) -> None:
        self._supervisor = ControlClient(folder)
        self._questions: dict[_Key, _Question] = {}

    def wait_for(self, name: str, pin: Callable[[], object], holds_others: bool) -> None:
        """`pin` is called once the model is loaded, and before it can be evicted."""

        def wait(answered: Event) -> None:
            while not answered.wait(_MAY_WAIT_SECONDS if holds_others else None):
                self._supervisor.ask("may_wait", name)

        self._join(("hold", name), pin, wait)

    def versions(self, name: str, timeout: float) -> list[int]:
        def wait(answered: Event) -> None:
            if not answered.wait(timeout):
                raise errors.Unavailable(f"the files of model {name!r} are still being read")

        return self._join(("versions", name), lambda: None, wait)

    def _join(
        self, key: _Key, waiter: Callable[[], object], wait: Callable[[Event], None]
    ) -> list[int]:
        if (question := self._questions.get(key)) is None:
            question = self._questions[key] = _Question(gevent.Greenlet(lambda: self._ask(key)))
            question.asker.start()
        question.waiters.append(waiter)
        try:
            wait(question.answered)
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
            self._supervisor.ask(*key, on_result=question.succeed)
        except errors.ServingError as error:
            question.error = error
        if self._questions.get(key) is question:
            del self._questions[key]
        question.answered.set()
