"""Start a server whose models are all in the model directory."""

import logging
import shlex
from dataclasses import replace
from functools import partial

from sagemaker_tfs.errors import ServingError, SetupError, listed
from sagemaker_tfs.models import samples, script_files
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.supervisor.engines.process import EngineSetup
from sagemaker_tfs.supervisor.lifecycle import sources
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog
from sagemaker_tfs.supervisor.lifecycle.record import Host, ModelRecord, State
from sagemaker_tfs.supervisor.processes.children import in_background
from sagemaker_tfs.supervisor.processes.script_group import ScriptGroup
from sagemaker_tfs.supervisor.processes.workspace import Workspace
from sagemaker_tfs.tensors.signatures import DEFAULT_SIGNATURE

log = logging.getLogger(__name__)


def start(setup: EngineSetup, catalog: Catalog, origin: str) -> list[str]:
    """Return the lines of the start-up summary."""
    workspace, settings = setup.workspace, setup.workspace.settings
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
    models = [catalog.add(source.name, str(source.path)) for source in layout.models]
    for model, source in zip(models, layout.models, strict=True):
        model.stage_all(workspace, source, workspace.new_folder("model"))
    script = None
    if script_path or settings.watch:  # A script fails sooner than a model, so it goes first.
        script = ScriptGroup(workspace, script_path, code=layout.root / "code")
    host = Host(setup, partial(in_background, _load_again, workspace, catalog))
    host.start_with(models)
    catalog.default_model = default
    for model in models:
        model.host, model.script, model.script_hint = host, script, "; ".join(strays[:3])
        if settings.watch:
            catalog.take_slot(model)
        catalog.serve(model)
    summary = [_describe(model, model.name == default) for model in models]
    return [*summary, f"script: {script_path or 'none'}", _try_it(catalog.records[default], origin)]


def _load_again(workspace: Workspace, catalog: Catalog, model: ModelRecord) -> None:
    """Serve what is on disk now, with its own options, since an engine has lost the old files."""
    log.warning("the files of model %r have changed, so it is loaded afresh", model.name)
    catalog.begin(model, State.UPDATING)
    model.is_lost = True
    catalog.publish()
    try:
        on_disk, old = model.source.versions_now(), model.on_engines
        folders = {n: on_disk[n] for n in model.versions if n in on_disk} or on_disk
        if not folders:
            raise SetupError(f"there is no SavedModel in {model.source.path}")
        new = {n: model.stage(workspace, n, folder) for n, folder in folders.items()}
        labels, weights = model.read_routing(workspace.settings, new)
        model.group.load(new.values())
    except (SetupError, ServingError, OSError) as error:
        workspace.give_up(f"cannot load model {model.name!r} again, after it changed: {error}")
        return
    catalog.update(model, new, labels, weights)
    catalog.revoke(model, model.retired)
    model.is_lost = False
    catalog.publish()
    model.group.unload(old)
    catalog.finish(model)


def _describe(model: ModelRecord, is_default: bool) -> str:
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


def _try_it(model: ModelRecord, origin: str) -> str:
    usual = traffic.heaviest(model.weights) if model.weights else max(model.versions)
    contents = model.versions[usual].contents
    script = model.script.address() if model.script else None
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
