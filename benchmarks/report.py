"""Write a measurement into the docs, between its markers."""

import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from sagemaker_tfs import resources
from tests.support.servers import REAL_BINARY, ROOT

PAGE = ROOT / "docs/performance.md"


def engine_name() -> str:
    return Path(REAL_BINARY).name if REAL_BINARY else "the embedded engine (not TF Serving)"


def conditions() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Measured on {engine_name()}, with {resources.cpu_count()} cores of "
        f"{processor[1] if processor else platform.machine()} shared with the load generator, "
        f"Python {platform.python_version()} and gunicorn {version('gunicorn')}."
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(section: str, *blocks: str) -> None:
    text = "\n\n".join(blocks)
    print(text)
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    page = PAGE.read_text()
    PAGE.write_text(f"{page[: page.index(start)]}{start}\n{text}\n{page[page.index(end) :]}")
