"""Prometheus's text format, written a little at a time.

prometheus-client builds an object for each sample, and 1,000 models have 80,000 samples.
"""

from collections.abc import Iterable, Mapping, Sequence

import gevent
import numpy as np

from sagemaker_tfs.tensors.dtypes import Array

_SERIES_AT_ONCE = 200
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Labels = Mapping[str, object]


def let_others_run() -> None:
    gevent.sleep(1e-6)  # a sleep of 0 need not look at the sockets


class Page:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._pieces: list[bytes] = []

    def gauge(self, name: str, text: str, value: float) -> None:
        name = self._begin(name, text, "gauge")
        self._add(f"{name} {float(value)}\n")

    def counter(self, name: str, text: str, series: Iterable[tuple[Labels, float]]) -> None:
        self.labelled(f"{name}_total", text, series, "counter")

    def labelled(
        self, name: str, text: str, series: Iterable[tuple[Labels, float]], kind: str = "gauge"
    ) -> None:
        name = self._begin(name, text, kind)
        for labels, value in series:
            self._add(f"{name}{{{_joined(labels)}}} {float(value)}\n")

    def histogram(
        self,
        name: str,
        text: str,
        bounds: Sequence[float],
        scale: float,
        series: Iterable[tuple[Labels, Array]],
    ) -> None:
        """An array has a count for each bound, the count beyond, and the sum times `scale`."""
        name = self._begin(name, text, "histogram")
        limits = [*map(float, bounds), "+Inf"]
        template = "".join(f'{name}_bucket{{le="{limit}",@}} %d.0\n' for limit in limits)
        template += f"{name}_count{{@}} %d.0\n{name}_sum{{@}} %r\n"
        for labels, cells in series:
            counts = np.cumsum(cells[:-1]).tolist()
            lines = template % (*counts, counts[-1], int(cells[-1]) / scale)
            if not labels:
                lines = lines.replace(",@", "").replace("{@}", "")
            self._add(lines.replace("@", _joined(labels)))

    def finish(self) -> bytes:
        return b"".join(self._pieces)

    def _begin(self, name: str, text: str, kind: str) -> str:
        name = self._prefix + name
        self._add(f"# HELP {name} {text}\n# TYPE {name} {kind}\n")
        return name

    def _add(self, lines: str) -> None:
        self._pieces.append(lines.encode(errors="replace"))
        if not len(self._pieces) % _SERIES_AT_ONCE:
            let_others_run()


def _joined(labels: Labels) -> str:
    return ",".join(
        [f'{name}="{str(value).translate(_ESCAPES)}"' for name, value in labels.items()]
    )
