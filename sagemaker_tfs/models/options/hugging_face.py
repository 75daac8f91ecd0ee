"""Apply a Hugging Face export's preprocessor to image files, and draft its serving.toml.

transformers writes preprocessor_config.json and config.json two folders above the SavedModel, which
is saved_model/1. The model expects pixels prepared as the first file says, and nothing in its graph
checks them. So image files are prepared that way, or else refused.
"""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import tomli_w

from sagemaker_tfs.errors import InvalidInput, quoted
from sagemaker_tfs.formats import images
from sagemaker_tfs.formats.options import NO_OPTIONS, ImageOptions, ModelOptions
from sagemaker_tfs.models import saved_model
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.models.options import classes, image, preprocessors
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options.preprocessors import Values
from sagemaker_tfs.models.options.section import Section
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec, default_name

CONFIG, PREPROCESSOR = "config.json", preprocessors.FILE
_LOGITS = "logits"
_TOP_K = 5  # transformers' pipeline for images gives this many.
_WRAPPERS = ("saved_model", "model", "export", "Servo")  # These folders only wrap an export.
_SCALING_KEYS = {"scale", "mean", "std"}
_SIZING_KEYS = {"size", "fit", "resize"}


class Preprocessing(NamedTuple):
    """What an export's files mean for image files."""

    files: list[Path]  # The preprocessor's file comes first, if there is one.
    values: Values  # These are keys of [image]. There are none if image files are refused.
    options: ImageOptions


class Draft(NamedTuple):
    text: str | None  # It is None if the model is no such export, or its files imply nothing.
    warnings: list[str]


def with_preprocessor(
    options: ModelOptions | None, found: Preprocessing | None
) -> ModelOptions | None:
    return replace(options or NO_OPTIONS, image=found.options) if found else options


def preprocessing(
    model: Model, folder: Path, override: str | None, signatures: Mapping[str, Signature]
) -> Preprocessing | None:
    """Return None if the version in `folder` is no such export, or if [image] replaces its files.

    `override` is the text of SAGEMAKER_TFS_MODEL_OPTIONS.
    """
    written: Values = {}
    for sections in options_file.parse(model.imported_from or model.path, override).values():
        written |= sections.get("image", {})
    if written.keys() & _SCALING_KEYS:
        return None
    return _preprocessing(folder, model.root, signatures.get(default_name(signatures)), written)


def files(folder: Path, root: Path, export: Path) -> list[Path]:
    """List the files around `folder` that must travel with the SavedModel in `export`."""
    signatures = saved_model.read(export).signatures
    found = _preprocessing(folder, root, signatures.get(default_name(signatures)), {})
    return found.files if found else []


def copy_files(source: Path, root: Path, export: Path) -> None:
    """Give an imported SavedModel the files around its source, which is a folder or a file."""
    for path in files(source if source.is_dir() else source.parent, root, export):
        shutil.copyfile(path, export / path.name)


def draft(folder: Path, root: Path | None, signature: Signature) -> Draft:
    sections, warnings = {}, []
    if (found := _preprocessing(folder, root, signature, {})) and found.values:
        sections["image"] = found.values
    path = nearest(CONFIG, places_around(folder, root)) if _LOGITS in signature.outputs else None
    try:
        config = _load(path) if path else {}
        if "id2label" in config and (values := _classes(config)):
            classes.read(Section("classes", values, folder), signature)
            sections["classes"] = values
    except InvalidInput as error:
        warnings.append(f"cannot tell [classes] from its Hugging Face files: {error}")
    return Draft(tomli_w.dumps(sections) or None, warnings)


def _preprocessing(
    folder: Path, root: Path | None, signature: Signature | None, written: Values
) -> Preprocessing | None:
    if signature is None or len(signature.inputs) != 1:
        return None
    (spec,) = signature.inputs.values()
    # A graph that takes integers or strings must do its own scaling.
    if spec.dtype.kind != "float" or not images.usual_geometry(spec):
        return None
    own = own_places(folder)
    # A file further up may belong to another model, so only an input like an export's claims it.
    places = places_around(folder, root) if _is_like_an_export(spec) else own
    path = nearest(PREPROCESSOR, places)
    config = nearest(CONFIG, places if path else own)
    model_type = _model_type(config)
    found = [file for file in (path, config if model_type else None) if file]
    if not path and not (model_type and _is_like_an_export(spec)):
        return None
    try:
        if path is None:
            raise InvalidInput(f"it has no {PREPROCESSOR}; save the image processor with it")
        if not _is_like_an_export(spec):
            raise InvalidInput(
                f"its input {spec} is not one that transformers exports, so the graph may "
                f"already do what {PREPROCESSOR} says"
            )
        values = _layout(spec) | preprocessors.image_values(_load(path), model_type)
        if written.keys() & _SIZING_KEYS:
            values = {key: value for key, value in values.items() if key not in _SIZING_KEYS}
        values |= written
        return Preprocessing(found, values, image.read(Section("image", values, folder), signature))
    except InvalidInput as error:
        return Preprocessing(found, {}, ImageOptions(refusal=str(error)))


def own_places(folder: Path) -> list[Path]:
    """List a SavedModel's folder, and those above it that hold it as a version or in a wrapper."""
    places = [Path(os.path.abspath(folder))]
    while places[-1].name.isdecimal() or places[-1].name in _WRAPPERS:
        places.append(places[-1].parent)
    return places


def places_around(folder: Path, root: Path | None) -> list[Path]:
    """Add the folder that holds the model, and all others up to the path that was given."""
    places = own_places(folder)
    model = places[1] if places[0].name.isdecimal() else places[0]
    places.append(model.parent)
    if root:
        places += [path for path in model.parents if path.is_relative_to(os.path.abspath(root))]
    return places


def nearest(name: str, places: list[Path]) -> Path | None:
    return next((place / name for place in places if os.path.isfile(place / name)), None)


def _is_like_an_export(spec: TensorSpec) -> bool:
    """Not every export keeps the input's name: ResNet's calls it `inputs`."""
    return spec.name == images.HUGGING_FACE_INPUT or _has_channels_first(spec)


def _has_channels_first(spec: TensorSpec) -> bool:
    match spec.shape:
        case (_, 1 | 3, _, _) | (_, -1, _, -1):
            return True
    return False


def _layout(spec: TensorSpec) -> Values:
    is_first = spec.shape is None or _has_channels_first(spec)
    return {"layout": "NCHW"} if is_first and image.evident_layout(spec) != "NCHW" else {}


def _model_type(config: Path | None) -> object:
    """Many programs have a config.json, so one that cannot be read is taken for another's."""
    try:
        return _load(config).get("model_type") if config else None
    except InvalidInput:
        return None


def _load(path: Path) -> Values:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput(f"cannot read {path.name}: {error}") from None
    if not isinstance(found, dict):
        raise InvalidInput(f"expected an object in {path.name}, got {quoted(found)}")
    return {key: value for key, value in found.items() if value is not None}


def _classes(config: Values) -> Values | None:
    labels, problem = config["id2label"], config.get("problem_type")
    if not isinstance(labels, dict) or labels.keys() != set(map(str, range(len(labels)))):
        raise InvalidInput(f"expected id2label to count up from 0, got {quoted(labels)}")
    if problem == "regression" or len(labels) == 1:
        return None
    # JSON can spell half of a surrogate pair, and TOML cannot.
    names = [str(labels[str(i)]).encode(errors="replace").decode() for i in range(len(labels))]
    return {
        "output": _LOGITS,
        "softmax": problem != "multi_label_classification",
        "top_k": min(_TOP_K, len(names)),
        "names": names,
    }
