"""Start a server whose models are all in the model directory."""

import logging
import shlex
from dataclasses import replace

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.models import samples, script_files
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.supervisor.engines.group import EngineGroup
from sagemaker_tfs.supervisor.lifecycle import sources, staging
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog, Served
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup
from sagemaker_tfs.supervisor.workspace import Workspace
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE

log = logging.getLogger(__name__)


def start(workspace: Workspace, catalog: Catalog, origin: str) -> list[str]:
    """Return the lines of the start-up summary."""
    settings = workspace.settings
    layout = sources.open_models(settings.model_dir, workspace.new_folder("source"), workspace)
    layout.check()
    chosen = settings.default_model
    if settings.model_name:
        layout.models = _named(layout.models, settings.model_name)
        if chosen in (None, "None"):  # AWS's container uses "None" for unset.
            chosen = settings.model_name
    default = layout.default_model(chosen)
    script_path = script_files.find(layout.root / "code", settings.script.program)
    strays = script_files.strays(layout, script_path, settings.script.program)
    for warning in (*layout.warnings, *strays):
        log.warning("%s", warning)
    staged = [
        staging.stage(m.name, m, workspace.new_folder("model"), workspace) for m in layout.models
    ]
    script = None
    if script_path or settings.watch:  # A script fails sooner than a model, so it goes first.
        script = ScriptGroup(workspace, script_path, code=layout.root / "code")
    group = EngineGroup(workspace)
    group.start(staged)
    catalog.default_model = default
    catalog.models = {
        model.name: Served(model, str(model.source.path), group, script, "; ".join(strays[:3]))
        for model in staged
    }
    summary = [_describe(model, model.name == default) for model in staged]
    return [*summary, f"script: {script_path or 'none'}", _try_it(catalog.models[default], origin)]


def _describe(model: staging.StagedModel, is_default: bool) -> str:
    line = f"model: {model.name}, versions {', '.join(map(str, sorted(model.versions)))}"
    line += "".join(f", {label}={version}" for label, version in model.labels.items())
    if is_default:
        line += " (the default model)"
    if model.weights or model.labels:
        line += f"; traffic: {traffic.describe(model.weights)}"
    return line


def _named(models: list[Model], name: str) -> list[Model]:
    if len(models) == 1:
        return [replace(models[0], name=name)]
    if name not in (names := [model.name for model in models]):
        raise SetupError(
            "--model-name (SAGEMAKER_TFS_MODEL_NAME) renames a lone model. With several it must "
            f"be one of {listed(names)}, got {name!r}"
        )
    return models


def _try_it(served: Served, origin: str) -> str:
    model = served.model
    usual = traffic.heaviest(model.weights) if model.weights else max(model.versions)
    contents = model.versions[usual].contents
    script = served.script.address() if served.script else None
    destination = samples.CurlDestination(origin, model.name, is_default=True, has_script=False)
    if not (script and script.reads_body):
        for name in sorted(contents.signatures, key=lambda name: name != DEFAULT_SIGNATURE):
            line = samples.curl_line(destination, contents.signatures[name])
            if line and (not script or f"{origin}/invocations" in line):
                return f"try: {line}"
    if script:  # Only the script knows its format, and every other route would bypass it.
        command = ["curl", f"{origin}/invocations", "-H", "Content-Type: application/json"]
        return f"try: {shlex.join(command)} --data-binary @FILE  # a body that the script reads"
    return f"try: curl {origin}/ping"
