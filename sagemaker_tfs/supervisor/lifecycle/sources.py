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
    own_names = {source: discovery.import_name(source) for source in layout.importable}
    names = discovery.distinct_names(own_names, layout.root)
    for source, name in names.items():
        problem = f"no SavedModel in {path}. {layout.why_empty()}. "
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
    folders = {name: source.parent for source, name in names.items()}
    layout.models = [
        replace(model, imported_from=folders[model.name])
        for model in discovery.scan(imported).models
    ]
    layout.importable = []
    return layout
