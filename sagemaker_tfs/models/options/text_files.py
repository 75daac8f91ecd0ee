"""Find a version's tokenizer.json, and the config files that say how to use it."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from sagemaker_tfs.errors import InvalidInput, SetupError, quoted
from sagemaker_tfs.formats.options import INPUT_IDS, NO_OPTIONS, ModelOptions, TextOptions
from sagemaker_tfs.formats.text import tokenizer
from sagemaker_tfs.models import saved_model
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import hugging_face, text
from sagemaker_tfs.models.options.section import Section
from sagemaker_tfs.tensors.signatures import Signature, default_name

TOKENIZER, _MODULES, _POOLING = "tokenizer.json", "modules.json", "1_Pooling/config.json"
_CONFIGS = (
    hugging_face.CONFIG,
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)

Files = dict[str, Path]  # by the name that each would have beside saved_model.pb


class Found(NamedTuple):
    files: Files
    options: TextOptions


def with_text(options: ModelOptions | None, found: Found | None) -> ModelOptions | None:
    return replace(options or NO_OPTIONS, text=found.options) if found else options


def find(
    model: Model, folder: Path, override: str | None, signatures: Mapping[str, Signature]
) -> Found | None:
    """A fault stops the start only if [text] is written. Otherwise token ids are still served."""
    home = model.options_folder
    sources = options_file.parse(home, override)
    sections = options_file.merged(sources)
    section, ranks = (Section(name, sections.get(name, {}), home) for name in ("text", "classes"))
    signature = signatures.get(default_name(signatures))
    files: Files = {}
    try:
        if not (signature and _takes_ids(signature)):
            raise InvalidInput(f"[text] needs a default signature with the input {INPUT_IDS!r}")
        if not (files := _files(folder, model.root, section)):
            raise InvalidInput(f"[text] found no {TOKENIZER} in {folder} or above it")
        data = _bytes(files[TOKENIZER])
        if "text" in sections and find_spec("tokenizers") and (problem := load_problem(data)):
            raise InvalidInput(problem)
        found = text.read(section, ranks, signature, tokenizer.Tokenizer(data), _configs(files))
        return Found(files, found)
    except InvalidInput as error:
        if "text" in sections:
            raise SetupError(f"{' with '.join(sources)}: {error}") from None
        refused = TextOptions(tokenizer.Tokenizer(b""), refusal=str(error))
        return Found(files, refused) if files else None


@lru_cache(maxsize=2)  # Under --watch, the options are read again and again.
def load_problem(data: bytes) -> str | None:
    try:
        tokenizer.load(data)
    except InvalidInput as error:
        return str(error)
    return None


def copy_files(source: Path, root: Path, home: Path, export: Path) -> None:
    """Give an imported SavedModel the files around its source. `home` has its serving.toml."""
    signatures = saved_model.read(export).signatures
    if not ((signature := signatures.get(default_name(signatures))) and _takes_ids(signature)):
        return
    written = options_file.merged(options_file.parse(home, None)).get("text", {})
    try:
        files = _files(
            source if source.is_dir() else source.parent, root, Section("text", written, home)
        )
    except InvalidInput as error:
        raise SetupError(f"{home}: {error}") from None
    for name, path in files.items():
        (export / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, export / name)


def _takes_ids(signature: Signature) -> bool:
    spec = signature.inputs.get(INPUT_IDS)
    return bool(spec and spec.dtype.kind != "string" and signature.is_plain)


def _files(folder: Path, root: Path | None, section: Section) -> Files:
    places = hugging_face.places_around(folder, root)
    if not (path := _named(section) or hugging_face.nearest(TOKENIZER, places)):
        return {}
    # A config file further up than the tokenizer may belong to another model.
    places = [*hugging_face.own_places(folder), path.parent]
    found = {name: hugging_face.nearest(name, places) for name in (*_CONFIGS, _MODULES, _POOLING)}
    return {TOKENIZER: path} | {name: file for name, file in found.items() if file}


def _named(section: Section) -> Path | None:
    def is_inside(name: Any) -> bool:  # A file outside the folder would not be packaged.
        return type(name) is str and not os.path.isabs(name) and ".." not in PurePath(name).parts

    name = section.get("tokenizer", "a file in the model's folder", is_inside, TOKENIZER)
    if name == TOKENIZER:  # The nearest wins, so that each version can have its own.
        return None
    if not os.path.isfile(path := Path(os.path.abspath(section.folder / name))):
        raise section.refusal("tokenizer", f"found no file {quoted(name)} in {section.folder}")
    return path


def _configs(files: Files) -> text.Configs:
    model, own, sentence_bert, sentence_transformers, pooling = (
        _json(files.get(name), dict) for name in (*_CONFIGS, _POOLING)
    )
    modules = [
        str(module.get("type") if isinstance(module, dict) else module).rpartition(".")[2]
        for module in _json(files.get(_MODULES), list)
    ]
    modules = modules or (["Pooling"] if pooling else [])
    return text.Configs(model, own, sentence_bert, sentence_transformers, modules, pooling)


def _json(path: Path | None, kind: type) -> Any:
    try:
        found = json.loads(_bytes(path)) if path else kind()
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"cannot read {path and path.name}: {error}") from None
    if not isinstance(found, kind):
        raise InvalidInput(f"cannot read {path and path.name}: it holds {quoted(found)}")
    return found


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path.name}: {error.strerror}") from None
