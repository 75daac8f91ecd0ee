"""Read a model's options, and check them against its default signature."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from sagemaker_tfs.errors import InvalidInput, SetupError, listed, quoted
from sagemaker_tfs.formats.options import INPUT_IDS, ModelOptions
from sagemaker_tfs.formats.text import reader as text_reader
from sagemaker_tfs.models.discovery import OPTIONS_FILE
from sagemaker_tfs.models.options import classes, image, table, text, traffic
from sagemaker_tfs.models.options.section import Section
from sagemaker_tfs.tensors.signatures import Signature, default_name

VARIABLE = "SAGEMAKER_TFS_MODEL_OPTIONS"
# Each reader fills the field of ModelOptions that has its name.
_READERS: dict[str, Any] = {"table": table, "image": image, "classes": classes}
_TRAFFIC = "traffic"  # This section describes the model, and not one version's signature.
_TEXT = "text"  # This one is read with the files around a version, by text_files.py.
_KEYS = {name: reader.KEYS for name, reader in _READERS.items()} | {_TEXT: text.KEYS}

_Sections = dict[str, dict[str, Any]]


def read(
    folder: Path, override: str | None, signatures: Mapping[str, Signature]
) -> ModelOptions | None:
    """`override` is the variable's text. Each key that it sets replaces that key of the file."""
    sources = parse(folder, override)
    sections = merged(sources)
    sections.pop(_TRAFFIC, None)
    of_text = Section(_TEXT, sections.pop(_TEXT, {}), folder)
    if not sections:
        return None
    try:
        if not (signature := signatures.get(default_name(signatures))):
            raise InvalidInput(
                f"options describe the default signature, but the model has {listed(signatures)}"
            )
        if INPUT_IDS in signature.inputs and signature.is_plain:  # [table] may describe texts.
            signature = text_reader.either(signature, text.columns(of_text), ())
        return ModelOptions(
            **{
                n: _READERS[n].read(Section(n, values, folder), signature)
                for n, values in sections.items()
            }
        )
    except InvalidInput as error:
        raise SetupError(f"{' with '.join(sources)}: {error}") from None


def merged(sources: Mapping[str, _Sections]) -> _Sections:
    sections: _Sections = {}
    for found in sources.values():
        for name, values in found.items():
            sections[name] = sections.get(name, {}) | values
    return sections


def read_traffic(
    folder: Path, override: str | None, versions: Collection[int], labels: Mapping[str, int]
) -> traffic.Weights:
    """Weights mean something only together, so the variable's section replaces the file's whole."""
    for source, sections in reversed(parse(folder, override).items()):
        if _TRAFFIC in sections:
            try:
                return traffic.read(Section(_TRAFFIC, sections[_TRAFFIC], folder), versions, labels)
            except InvalidInput as error:
                raise SetupError(f"{source}: {error}") from None
    return traffic.default(labels)


def parse(folder: Path, override: str | None) -> dict[str, _Sections]:
    """Return the sections of the file and of the variable, checked as far as needs no signature."""
    path = folder / OPTIONS_FILE
    texts = {str(path): _text(path), f"{VARIABLE} (for {folder.name!r})": override or ""}
    return {source: found for source, toml in texts.items() if (found := _parse(source, toml))}


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        if path.is_symlink():
            raise SetupError(f"{path} is a link to a file that does not exist") from None
        return ""
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read {path} as UTF-8 text: {error}") from None


def _parse(source: str, toml: str) -> _Sections:
    try:
        sections = tomllib.loads(toml)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(f"{source} is not valid TOML: {error}") from None
    for name, values in sections.items():
        if name not in (*_KEYS, _TRAFFIC) or not isinstance(values, dict):
            known = ", ".join(f"[{section}]" for section in (*_KEYS, _TRAFFIC))
            raise SetupError(f"{source}: expected only the sections {known}, got {quoted(name)}")
        if name != _TRAFFIC and (unknown := values.keys() - (keys := set(_KEYS[name]))):
            raise SetupError(
                f"{source}: [{name}] takes the keys {listed(keys)}, got {listed(unknown)}"
            )
    return sections
