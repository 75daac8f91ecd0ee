"""All that the files around one version say about it, for staging and for `inspect` alike."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagemaker_tfs.formats.options import ModelOptions
from sagemaker_tfs.models.discovery import Model
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import hugging_face, text_files
from sagemaker_tfs.models.saved_model import Contents
from sagemaker_tfs.tensors.signatures import default_name


@dataclass(frozen=True)
class Findings:
    """What only the user needs to be told. Paths are relative to the folder that was given."""

    model_folder: str = "."
    mends: tuple[str, ...] = ()
    preprocessor: dict[str, Any] | None = None  # its path, and the keys of [image] that it means
    tokenizer: str | None = None
    draft: str | None = None  # the serving.toml that its Hugging Face files imply
    draft_problems: tuple[str, ...] = ()


def read(
    model: Model, folder: Path, override: str | None, contents: Contents
) -> tuple[ModelOptions | None, Findings]:
    signatures, root = contents.signatures, model.root or model.path
    options = options_file.read(model.options_folder, override, signatures)
    image = hugging_face.preprocessing(model, folder, override, signatures)
    text = text_files.find(model, folder, override, signatures)
    preprocessor = tokenizer = draft = None
    if image and image.values:
        preprocessor = {"path": os.path.relpath(image.files[0], root), "image": image.values}
    if text and text_files.TOKENIZER in text.files:
        tokenizer = os.path.relpath(text.files[text_files.TOKENIZER], root)
    problems: list[str] = []
    if signature := signatures.get(default_name(signatures)):
        draft, problems = hugging_face.draft(folder, model.root, signature)
    place = os.path.relpath(model.path, root)
    findings = Findings(place, contents.mends, preprocessor, tokenizer, draft, tuple(problems))
    return text_files.with_text(hugging_face.with_preprocessor(options, image), text), findings
