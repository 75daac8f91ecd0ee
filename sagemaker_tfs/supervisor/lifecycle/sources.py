"""From a path that a user gave to SavedModels on disk: unpack it, and import it if need be."""

import logging
import shlex
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from sagemaker_tfs.errors import NEEDS_TENSORFLOW, SetupError
from sagemaker_tfs.models import discovery
from sagemaker_tfs.models.discovery import Layout
from sagemaker_tfs.supervisor.engines.launch import has_tensorflow
from sagemaker_tfs.supervisor.processes.workspace import Workspace

log = logging.getLogger(__name__)
_IMPORT_SECONDS = 1800.0


def open_models(
    path: Path,
    scratch: Path,
    workspace: Workspace,
    importing: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Layout:
    layout = discovery.scan_path(path, scratch, workspace.settings.limits.archive_bytes)
    if layout.models or not layout.importable:
        return layout
    imported = scratch / "imported"
    for source in layout.importable:
        problem = f"no SavedModel in {path}. {layout.why_empty()}. "
        name = discovery.import_name(source)
        if not has_tensorflow():
            by_hand = shlex.join(["sagemaker-tfs", "import", str(source), f"models/{name}"])
            raise SetupError(f"{problem}Importing it {NEEDS_TENSORFLOW}. Then run: {by_hand}")
        if (imported / name).exists():
            raise SetupError(f"{problem}Two files would both be imported as {name!r}")
        log.info("importing the %s model %s", discovery.importable_kind(source), source)
        command = [
            sys.executable,
            "-P",
            "-m",
            "sagemaker_tfs",
            "import",
            str(source),
            str(imported / name),
        ]
        with importing():
            child = workspace.children.run(command, _IMPORT_SECONDS, echo=False)
        if child.process.returncode:
            raise SetupError(
                f"{problem}Importing it failed: {child.cause().removeprefix('error: ')}"
            )
    folders = {discovery.import_name(source): source.parent for source in layout.importable}
    layout.models = [
        replace(model, imported_from=folders[model.name])
        for model in discovery.scan(imported).models
    ]
    layout.importable = []
    return layout
