"""What `inspect` shows."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sagemaker_tfs.errors import SetupError, printable
from sagemaker_tfs.formats import images
from sagemaker_tfs.formats.options import NO_OPTIONS
from sagemaker_tfs.formats.text import reader as text_reader
from sagemaker_tfs.models import samples, saved_model, script_files, script_syntax
from sagemaker_tfs.models.discovery import OPTIONS_FILE, Layout, Model, import_name, importable_kind
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import hugging_face, text_files, traffic
from sagemaker_tfs.settings import Settings
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec, default_name
from sagemaker_tfs.tensors.traits import Feature

Report = dict[str, Any]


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
        readable = dict(_contents(model, errors))
        weights = _weights(model, settings, errors)
        usual = set(weights) or {max(model.versions)}
        versions = list(_versions(model, readable, destination, usual, settings, errors))
        warnings += [
            f"model {model.name!r}, version {version['version']}: {reason}"
            for version in versions
            for reason in (version["image_refusal"], version["text_refusal"])
            if reason
        ]
        signatures = readable[max(readable)].signatures if readable else {}
        folder = str(model.path.relative_to(layout.root))
        models.append(
            {
                "name": model.name,
                "path": folder,
                "labels": model.labels,
                "traffic": weights,
                "versions": versions,
                "serving_toml": _implied_options(model, signatures, warnings),
            }
        )
    return {
        "path": str(path),
        "default_model": default,
        "script": script and os.path.relpath(script, layout.root),
        "models": models,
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
    problems = [f"warning: {text}" for text in report["warnings"]]
    problems += [f"problem: {text}" for text in report["errors"]]
    if problems:
        lines += ["", *map(printable, problems)]
    return "\n".join(lines)


def _contents(model: Model, errors: list[str]) -> Iterator[tuple[int, saved_model.Contents]]:
    for number, folder in sorted(model.versions.items(), reverse=True):
        try:
            yield number, saved_model.read(folder)
        except SetupError as error:
            errors.append(f"{error}; export or copy it again")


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


def _implied_options(
    model: Model, signatures: Mapping[str, Signature], warnings: list[str]
) -> str | None:
    if not (signature := signatures.get(default_name(signatures))):
        return None
    text, problems = hugging_face.draft(model.versions[max(model.versions)], model.root, signature)
    warnings += [f"model {model.name!r}: {problem}" for problem in problems]
    return text


def _image_files(
    model: Model, number: int, signatures: Mapping[str, Signature], override: str | None
) -> Report:
    """Say which preprocessor prepares a version's image files, or why they are refused."""
    options = options_file.read(model.path, override, signatures)
    found = hugging_face.preprocessing(model, model.versions[number], override, signatures)
    image = (hugging_face.with_preprocessor(options, found) or NO_OPTIONS).image
    signature = signatures.get(default_name(signatures))
    reasons = (
        [images.refusal(spec, image) for spec in signature.inputs.values()] if signature else []
    )
    report: Report = {"image_refusal": next(filter(None, reasons), None)}
    if found and found.values:
        path = os.path.relpath(found.files[0], model.root)
        report["preprocessor"] = {"path": path, "image": found.values}
    return report


def _text(
    model: Model, number: int, signatures: Mapping[str, Signature], override: str | None
) -> Report:
    """Say how a version reads text, or why it cannot although it has a tokenizer."""
    if not (found := text_files.find(model, model.versions[number], override, signatures)):
        return {}
    options = found.options
    if reason := options.refusal or text_files.load_problem(options.tokenizer.data):
        return {"text_refusal": f"it cannot take text: {reason}"}
    labels = options.classes and options.classes.labels
    return {
        "text": {
            "tokenizer": os.path.relpath(found.files[text_files.TOKENIZER], model.root),
            "column": list(options.columns or [text_reader.TEXT]),
            "max_length": options.max_length,
            "truncate": options.truncate,
            "pooling": options.pooling,
            "normalize": options.normalize if options.embedding else None,
            "classes": [name.decode() for name in labels.names] if labels else None,
        }
    }


def _versions(
    model: Model,
    readable: Mapping[int, saved_model.Contents],
    destination: samples.CurlDestination,
    usual: set[int],  # the versions that a request may get if it names none
    settings: Settings,
    errors: list[str],
) -> Iterator[Report]:
    for number, contents in readable.items():
        image_files: Report = {"preprocessor": None, "image_refusal": None}
        text: Report = {"text": None, "text_refusal": None}
        try:
            image_files |= _image_files(model, number, contents.signatures, settings.model_options)
            text |= _text(model, number, contents.signatures, settings.model_options)
        except SetupError as error:
            errors.append(str(error))
        at = destination if usual == {number} else destination._replace(version=number)
        signatures = [
            {
                "name": name,
                "method": signature.method,
                "stateful": name in contents.stateful,
                "not_batched": signature.batching_obstacle,
                "inputs": [_tensor(spec) for spec in signature.inputs.values()],
                "outputs": [_tensor(spec) for spec in signature.outputs.values()],
                "ragged_inputs": signature.traits.ragged_inputs,
                "renamed_inputs": signature.traits.renamed_inputs,
                "features": [_feature(*item) for item in signature.traits.features.items()],
                "curl": samples.curl_line(at, signature),
            }
            for name, signature in contents.signatures.items()
        ]
        if not signatures:
            errors.append(
                f"{model.versions[number]} has no signature; export it with `signatures=`"
            )
        yield {
            "version": number,
            "signatures": signatures,
            "mends": list(contents.mends),
            **image_files,
            **text,
        }


def _tensor(spec: TensorSpec) -> Report:
    shape = None if spec.shape is None else list(spec.shape)
    return {"name": spec.name, "dtype": spec.dtype.name, "shape": shape}


def _feature(name: str, feature: Feature) -> Report:
    default = feature.default and [
        value.decode(errors="replace") if isinstance(value, bytes) else value
        for value in feature.default
    ]
    return {
        "name": name,
        "dtype": feature.dtype,
        "shape": [-1] if feature.shape is None else list(feature.shape),
        "required": not feature.is_optional,
        "default": default[0] if default and feature.shape == () else default,
    }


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
        yield f"    beside a ragged input's rows, {exported} is called {name}"
    for feature in signature["features"]:
        need = "required" if feature["required"] else "optional"
        if feature["default"] is not None:
            need = f"default {json.dumps(feature['default'])}"
        yield f"    feature {feature['name']}: {feature['dtype']} {feature['shape']}, {need}"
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
                "converted; then copy it beside the new version folder, and inspect that model"
            )


def _import_remedy(layout: Layout, path: Path) -> str:
    if not layout.importable:
        return ""
    source = layout.importable[0]
    shown = source if path.is_dir() or path.name == source.name else source.relative_to(layout.root)
    command = shlex.join(["sagemaker-tfs", "import", str(shown), f"models/{import_name(source)}"])
    return f". Convert the {importable_kind(source)} model with: {command}"
