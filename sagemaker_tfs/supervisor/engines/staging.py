"""A version as the engines see it: a link in a private folder, and what was read from its files.

Engines never scan the user's folder. So an unversioned export gets a version, a half-copied one
stays unseen, and a deleted one is unloaded only once no request is routed to it. A version that
needs mending gets a folder of its own, with the mended graph beside links to the rest.

Nothing else is copied, so the files may change under the link. An engine therefore gets a version
only while its files are those that were staged. Other files make another version.
"""

import logging
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from sagemaker_tfs.models import engine_config, saved_model
from sagemaker_tfs.models.discovery import MODEL_FILE, Model
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.models.options import version as version_files
from sagemaker_tfs.protos import serving
from sagemaker_tfs.protos import tensorflow as tf
from sagemaker_tfs.state.table import SPARE_VERSIONS, VersionEntry
from sagemaker_tfs.supervisor.processes.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Version:
    name: str  # of its model
    number: int
    folder: Path  # the user's
    link: Path  # Its name is the number by which engines know the version.
    contents: saved_model.Contents
    fingerprint: saved_model.Fingerprint  # of its files, before they were read
    entry: VersionEntry

    @property
    def ref(self) -> ModelRef:
        """What engines call it."""
        return ModelRef(self.name, int(self.link.name))

    @property
    def exists(self) -> bool:
        return (self.folder / MODEL_FILE).exists()

    @property
    def is_unchanged(self) -> bool:
        return saved_model.export_fingerprint(self.folder) == self.fingerprint

    def in_users_terms(self, message: str) -> str:
        return message.replace(str(self.link), str(self.folder))

    def unlink(self) -> None:
        _remove(self.link)

    def __str__(self) -> str:
        return f"version {self.number} of model {self.name!r}"


def stage(
    workspace: Workspace,
    source: Model,
    number: int,
    folder: Path,
    base_path: Path,
    beside: Collection[Version] = (),
) -> Version:
    """`beside` has the model's loaded versions. If one has this number, engines get a spare."""
    fingerprint = saved_model.export_fingerprint(folder)
    contents, graph = saved_model.read_and_mend(folder)
    options, findings = version_files.read(
        source, folder, workspace.settings.model_options, contents
    )
    serial = next(workspace.serials)
    is_taken = any(version.ref.version == number for version in beside)
    spare = SPARE_VERSIONS + serial if is_taken else None
    link = base_path / str(spare or number)
    _remove(link)
    if contents.mends:
        _write_mended(link, folder, graph)
    else:
        link.symlink_to(folder)
    for mend in contents.mends:
        log.info("mended model %r, version %d: %s", source.name, number, mend)
    traits = {name: signature.traits for name, signature in contents.signatures.items()}
    entry = VersionEntry(serial, contents.stateful, traits, options, spare, findings)
    return Version(source.name, number, folder, link, contents, fingerprint, entry)


def server_config(versions: Iterable[Version]) -> serving.ModelServerConfig:
    """Engines get no labels, since a worker always names the version by its number."""
    models: dict[tuple[str, Path], list[int]] = {}
    for version in versions:
        models.setdefault((version.name, version.link.parent), []).append(int(version.link.name))
    return engine_config.server_config(
        [engine_config.model_config(*model, numbers, {}) for model, numbers in models.items()]
    )


def _remove(link: Path) -> None:
    if link.is_symlink():
        link.unlink()
    elif link.exists():
        shutil.rmtree(link)


def _write_mended(place: Path, folder: Path, graph: tf.SavedModel) -> None:
    """Write the mended graph, and link the rest except fingerprint.pb, which no longer matches."""
    place.mkdir()
    (place / MODEL_FILE).write_bytes(graph.SerializeToString())
    for path in folder.iterdir():
        if path.name not in (MODEL_FILE, "fingerprint.pb"):
            (place / path.name).symlink_to(path)
