"""Run code on gevent's loop one step at a time, with no waiting."""

import gevent


def settle():
    for _ in range(20):
        gevent.sleep(0)  # only yields to the loop


class Task:
    """`outcome` is None until the work returns or raises."""

    def __init__(self, work, *arguments):
        self.outcome = None
        self.greenlet = gevent.spawn(self._run, work, arguments)
        settle()

    def _run(self, work, arguments):
        try:
            self.outcome = work(*arguments)
        except Exception as error:
            self.outcome = error
