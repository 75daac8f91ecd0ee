"""A model as the engines see it: a private folder of links to its versions.

Engines never scan the user's folder. So an unversioned export gets a version, a half-copied one
stays unseen, and a deleted one is unloaded only once no request is routed to it. A version that
needs mending gets a folder of its own, with the mended graph beside links to the rest.
"""

import logging
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from sagemaker_tfs.models import engine_config, saved_model
from sagemaker_tfs.models.discovery import MODEL_FILE, Model
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import hugging_face, traffic
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.state.table import VersionEntry
from sagemaker_tfs.supervisor.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Version:
    folder: Path
    contents: saved_model.Contents
    entry: VersionEntry
    fingerprint: object  # of its files, when they were read

    @property
    def exists(self) -> bool:
        return (self.folder / MODEL_FILE).exists()

    @property
    def is_unchanged(self) -> bool:
        try:
            return saved_model.fingerprint(self.folder) == self.fingerprint
        except OSError:  # A file was removed during the listing.
            return False


@dataclass(frozen=True)
class StagedModel:
    name: str
    source: Model
    base_path: Path
    versions: dict[int, Version] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    weights: traffic.Weights = field(default_factory=dict)

    @property
    def options_folder(self) -> Path:
        return self.source.imported_from or self.source.path

    def read_weights(self, workspace: Workspace) -> traffic.Weights:
        settings = workspace.settings
        weights = options_file.read_traffic(
            self.options_folder, settings.model_options, self.versions, self.labels
        )
        if weights and settings.batch_transform:  # One version must write a job's whole output.
            return {traffic.heaviest(weights): 1}
        return weights

    def config(self) -> serving.ModelConfig:
        return engine_config.model_config(self.name, self.base_path, self.versions, self.labels)

    def with_version(self, number: int, folder: Path, workspace: Workspace) -> "StagedModel":
        fingerprint = saved_model.fingerprint(folder)
        contents, graph = saved_model.read_and_mend(folder)
        override = workspace.settings.model_options
        options = hugging_face.with_preprocessor(
            options_file.read(self.options_folder, override, contents.signatures),
            hugging_face.preprocessing(self.source, folder, override, contents.signatures),
        )
        place = self.base_path / str(number)
        _remove(place)
        if contents.mends:
            _write_mended(place, folder, graph)
        else:
            place.symlink_to(folder)
        for mend in contents.mends:
            log.info("mended model %r, version %d: %s", self.name, number, mend)
        traits = {name: signature.traits for name, signature in contents.signatures.items()}
        entry = VersionEntry(next(workspace.serials), contents.stateful, traits, options)
        version = Version(folder, contents, entry, fingerprint)
        return replace(self, versions=self.versions | {number: version})

    def in_users_terms(self, message: str) -> str:
        for number in sorted(self.versions, reverse=True):
            message = message.replace(
                str(self.base_path / str(number)), str(self.versions[number].folder)
            )
        return message


def stage(name: str, model: Model, base_path: Path, workspace: Workspace) -> StagedModel:
    staged = StagedModel(name, model, base_path, labels=model.labels)
    for number, folder in model.versions.items():
        staged = staged.with_version(number, folder, workspace)
    return replace(staged, weights=staged.read_weights(workspace))


def _remove(place: Path) -> None:
    if place.is_symlink():
        place.unlink()
    elif place.exists():
        shutil.rmtree(place)


def _write_mended(place: Path, folder: Path, graph: tf.SavedModel) -> None:
    """Write the mended graph, and link the rest except fingerprint.pb, which no longer matches."""
    place.mkdir()
    (place / MODEL_FILE).write_bytes(graph.SerializeToString())
    for path in folder.iterdir():
        if path.name not in (MODEL_FILE, "fingerprint.pb"):
            (place / path.name).symlink_to(path)
