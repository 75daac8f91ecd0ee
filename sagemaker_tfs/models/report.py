"""What `inspect` shows."""

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sagemaker_tfs.errors import SetupError, printable
from sagemaker_tfs.formats.options import NO_OPTIONS, ModelOptions
from sagemaker_tfs.models import samples, saved_model, script_files, script_syntax, version_report
from sagemaker_tfs.models.discovery import OPTIONS_FILE, Layout, Model, import_name, importable_kind
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import text_files, traffic
from sagemaker_tfs.models.options import version as version_files
from sagemaker_tfs.models.version_report import Report as Report
from sagemaker_tfs.settings import Settings

_KINDS = {"table": "a table", "image": "an image", "text": "strings", "file": "a file"}


def describe(layout: Layout, path: Path, settings: Settings) -> Report:
    errors = list(layout.errors)
    script = script_files.find(layout.root / "code", settings.script.program)
    default = None
    if layout.models:
        try:
            default = layout.default_model(settings.default_model)
        except SetupError as error:
            errors.append(str(error))
    else:
        errors.append(
            f"no SavedModel in {path}. {layout.why_empty()}{_import_remedy(layout, path)}"
        )
    models, warnings = [], list(layout.warnings)
    if script:
        syntax = script_syntax.check(script)
        errors += syntax.errors
        warnings += syntax.warnings
    if not layout.models:
        _check_before_import(layout, settings, warnings, errors)
    for model in layout.models:
        origin = f"http://127.0.0.1:{settings.port}"
        destination = samples.CurlDestination(
            origin, model.name, model.name == default, script is not None
        )
        models.append(_model(model, destination, settings, warnings, errors))
    return {
        "path": str(path),
        "default_model": default,
        "script": script and os.path.relpath(script, layout.root),
        "models": models,
        "other_models": {},
        "warnings": warnings + script_files.strays(layout, script, settings.script.program),
        "errors": errors,
    }


def as_text(report: Report) -> str:
    lines = [
        f"path: {report['path']}",
        f"default model: {report['default_model'] or 'none'}",
        f"script: {report['script'] or 'none'}",
    ]
    for model in report["models"]:
        for version in model["versions"]:
            labels = [
                label for label, number in model["labels"].items() if number == version["version"]
            ]
            suffix = f" (labels: {', '.join(labels)})" if labels else ""
            lines += ["", f"model {model['name']}, version {version['version']}{suffix}"]
            lines += [f"  mended: {mend}" for mend in version["mends"]]
            if found := version["preprocessor"]:
                keys = ", ".join(f"{k} = {json.dumps(v)}" for k, v in found["image"].items())
                lines.append(f"  image files are prepared by {found['path']!r}: {keys}")
            if found := version["text"]:
                keys = ", ".join(
                    f"{k} = {json.dumps(v)}" for k, v in found.items() if v is not None
                )
                lines.append(f"  takes text: {keys}")
            for signature in version["signatures"]:
                lines += _signature_lines(signature)
        if model["traffic"] or model["labels"]:
            shares = traffic.describe(model["traffic"])
            lines += ["", f"model {model['name']}, requests that name no version: {shares}"]
        if text := model["serving_toml"]:
            place = str(Path(model["path"], OPTIONS_FILE))
            lines += ["", f"# {place!r}, as its Hugging Face files imply it"]
            lines += map(printable, text.rstrip("\n").split("\n"))
    lines += [f"model {name}: {state}" for name, state in report["other_models"].items()]
    problems = [f"warning: {text}" for text in report["warnings"]]
    problems += [f"problem: {text}" for text in report["errors"]]
    if problems:
        lines += ["", *problems]
    return "\n".join(map(printable, lines))


def _contents(model: Model, errors: list[str]) -> Iterator[tuple[int, saved_model.Contents]]:
    for number, folder in sorted(model.versions.items(), reverse=True):
        try:
            yield number, saved_model.read(folder)
        except SetupError as error:
            errors.append(str(error))


def _weights(model: Model, settings: Settings, errors: list[str]) -> traffic.Weights:
    try:
        options_file.parse(model.path, settings.model_options)
    except SetupError:  # `_versions` reports this error.
        return {}
    try:
        return options_file.read_traffic(
            model.path, settings.model_options, model.versions, model.labels
        )
    except SetupError as error:
        errors.append(str(error))
        return {}


def _model(
    model: Model,
    destination: samples.CurlDestination,
    settings: Settings,
    warnings: list[str],
    errors: list[str],
) -> Report:
    readable, weights = dict(_contents(model, errors)), _weights(model, settings, errors)
    usual, versions, newest = set(weights) or {max(model.versions)}, [], None
    for number, contents in readable.items():
        options, findings = None, version_files.Findings(mends=contents.mends)
        folder = model.versions[number]
        try:
            options, findings = version_files.read(model, folder, settings.model_options, contents)
        except SetupError as error:
            errors.append(str(error))
        if not contents.signatures:
            errors.append(f"{folder} has no signature; export it with `signatures=`")
        newest = newest or findings
        versions.append(
            version_report.describe(
                number,
                contents.signatures,
                contents.stateful,
                _with_tried_tokenizer(options or NO_OPTIONS),
                findings,
                destination,
                usual,
            )
        )
    found = {
        "name": model.name,
        "path": os.path.relpath(model.path, model.root),
        "labels": model.labels,
        "traffic": weights,
        "versions": versions,
        "serving_toml": newest and newest.draft,
    }
    warnings += refusals(found)
    warnings += (
        [f"model {model.name!r}: {text}" for text in newest.draft_problems] if newest else []
    )
    return found


def _with_tried_tokenizer(options: ModelOptions) -> ModelOptions:
    if (text := options.text) and not text.refusal:
        problem = text_files.load_problem(text.tokenizer.data)
        return replace(options, text=replace(text, refusal=problem or ""))
    return options


def refusals(model: Report) -> list[str]:
    return [
        f"model {model['name']!r}, version {version['version']}: {reason}"
        for version in model["versions"]
        for reason in (version["image_refusal"], version["text_refusal"])
        if reason
    ]


def _signature_lines(signature: Report) -> Iterator[str]:
    state = ", changes the model's state" if signature["stateful"] else ""
    yield f"  signature {signature['name']} ({signature['method']}{state})"
    obstacle = signature["not_batched"]
    yield f"    not batched: {printable(obstacle)}" if obstacle else "    batched"
    for side in ("input", "output"):
        for tensor in signature[f"{side}s"]:
            shape = "any shape" if tensor["shape"] is None else tensor["shape"]
            yield f"    {side:6} {tensor['name']}: {tensor['dtype']} {shape}"
    for name, parts in signature["ragged_inputs"].items():
        yield f"    ragged input {name}: its values and row splits are {', '.join(parts)}"
    for name, exported in signature["renamed_inputs"].items():
        yield f"    {exported} is also called {name}"
    for name, parts in signature["sparse_inputs"].items():
        yield f"    sparse input {name} takes dense rows; its parts are {', '.join(parts)}"
    for feature in signature["features"]:
        need = "required" if feature["required"] else "optional"
        if feature["default"] is not None:
            need = f"default {json.dumps(feature['default'])}"
        yield f"    feature {feature['name']}: {feature['dtype']} {feature['shape']}, {need}"
    contract = signature["contract"]
    if contract["kind"] != "tensors":
        names = [f["name"] + ("" if f["required"] else " (optional)") for f in contract["fields"]]
        yield f"    takes {_KINDS[contract['kind']]}: {', '.join(names)}"
    yield f"    {signature['curl'] or 'JSON cannot carry these types; use gRPC'}"


def _check_before_import(
    layout: Layout, settings: Settings, warnings: list[str], errors: list[str]
) -> None:
    for path in sorted({source.with_name(OPTIONS_FILE) for source in layout.importable}):
        try:
            options_file.parse(path.parent, settings.model_options)
        except SetupError as error:
            errors.append(str(error))
        if os.path.isfile(path):
            warnings.append(
                f"the values in {layout.show(path)} cannot be checked until the model is "
                "converted; import it, and inspect the result"
            )


def _import_remedy(layout: Layout, path: Path) -> str:
    if not layout.importable:
        return ""
    source = layout.importable[0]
    shown = source if path.is_dir() or path.name == source.name else source.relative_to(layout.root)
    command = shlex.join(["sagemaker-tfs", "import", str(shown), f"models/{import_name(source)}"])
    return f". Convert the {importable_kind(source)} model with: {command}"
