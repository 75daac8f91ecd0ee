"""Find the models under a folder, and explain whatever was passed over."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sagemaker_tfs.errors import SetupError, listed
from sagemaker_tfs.models import archives, labels, misplaced, sniffing

MODEL_FILE = "saved_model.pb"
OPTIONS_FILE = misplaced.OPTIONS_FILE
WANTED_LAYOUT = f"NAME/VERSION/{MODEL_FILE}, such as classifier/1/{MODEL_FILE}"
FROZEN = "frozen TensorFlow"
ONLY_WEIGHTS = (
    "it holds only weights, and no model. Load them into the model's own code, "
    "and export a SavedModel"
)
KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
NEVER_SEARCHED = ("__MACOSX", "__pycache__", "lost+found", "node_modules")
EXPORT_FOLDERS = ("variables", "assets", "assets.extra")
_FILES_SHOWN = 10


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    versions: dict[int, Path]
    labels: dict[str, int] = field(default_factory=dict)
    imported_from: Path | None = None  # the folder of the file, if this is a temporary import
    root: Path | None = None  # The search that found the model began here.

    @property
    def is_versioned(self) -> bool:
        return self.path not in self.versions.values()

    @property
    def options_folder(self) -> Path:
        return self.imported_from or self.path

    def versions_now(self) -> dict[int, Path]:
        """List the versions that are on disk now."""
        if self.is_versioned:
            return _versions(self.path, Layout(self.path))
        return {1: self.path} if (self.path / MODEL_FILE).is_file() else {}


@dataclass
class Layout:
    root: Path
    models: list[Model] = field(default_factory=list)
    importable: list[Path] = field(default_factory=list)  # see importable_kind
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # those outside every model
    folders: list[Path] = field(default_factory=list)  # those that were searched

    def show(self, path: Path) -> str:
        return repr(str(path.relative_to(self.root) if path != self.root else path.name))

    def default_model(self, chosen: str | None) -> str:
        """Versioned models come first, since AWS's container finds no others."""
        names = [model.name for model in self.models]
        if chosen == "None" and chosen not in names:  # AWS's container spells unset so.
            chosen = None
        if chosen is not None and chosen not in names:
            raise SetupError(
                f"SAGEMAKER_TFS_DEFAULT_MODEL_NAME must be one of {listed(names)}, got {chosen!r}"
            )
        return chosen or min(self.models, key=lambda m: (not m.is_versioned, m.name)).name

    def why_empty(self) -> str:
        shown = ", ".join(map(self.show, self.files[:_FILES_SHOWN])) or "no files"
        more = " and more" if len(self.files) > _FILES_SHOWN else ""
        skipped = "".join(f"{warning}. " for warning in self.warnings)
        return f"Found {shown}{more}. {skipped}Expected {WANTED_LAYOUT}"

    def check(self) -> None:
        if self.errors:
            raise SetupError("; ".join(self.errors))
        if not self.models:
            raise SetupError(f"no SavedModel in {self.root}. {self.why_empty()}")


def scan_path(path: Path, scratch: Path, max_archive_bytes: int) -> Layout:
    """Scan a folder, an archive (unpacked under `scratch`), or one file to import."""
    path = Path(os.path.abspath(path))
    if path.is_file() and importable_kind(path):
        layout = Layout(path.parent, importable=[path], files=[path], folders=[path.parent])
        layout.errors += _misplaced_options(layout)
        return layout
    if path.is_file() and (reason := _why_no_keras_model(path)):
        raise SetupError(f"cannot use {path}: {reason}")
    if path.is_file() and path.name == MODEL_FILE:
        return scan(path.parent)
    return scan(archives.open_model_dir(path, scratch, max_archive_bytes))


def scan(root: Path) -> Layout:
    root = Path(os.path.abspath(root))  # Links are not resolved, since one may name the model.
    if not root.is_dir():
        raise SetupError(f"the model directory {root} does not exist. Expected {WANTED_LAYOUT}")
    layout = Layout(root)
    _search(layout)
    names = distinct_names({model.path: model.name for model in layout.models}, root)
    layout.models = [replace(model, name=names[model.path]) for model in layout.models]
    by_name: dict[str, Model] = {}
    for model in layout.models:
        if (other := by_name.setdefault(model.name, model)) is not model:
            layout.errors.append(
                f"two models are named {model.name!r}: {layout.show(other.path)} and "
                f"{layout.show(model.path)}; rename one folder"
            )
    # A frozen graph beside another source is most likely a copy of it.
    preferred = [path for path in layout.importable if importable_kind(path) != FROZEN]
    skipped = layout.importable
    if layout.models or preferred:
        layout.importable = preferred
    if not layout.models:
        skipped = [path for path in skipped if path not in layout.importable]
    for source in skipped:
        layout.warnings.append(
            f"skipped {layout.show(source)}: convert it with `sagemaker-tfs import` to serve it too"
        )
    layout.models.sort(key=lambda model: model.name)
    layout.errors += [*_misplaced_options(layout), *_misplaced_labels(layout)]
    return layout


def distinct_names(names: Mapping[Path, str], root: Path) -> dict[Path, str]:
    """Where models share a name, give them those of the nearest folders above that all differ."""
    sharing, found = defaultdict(list), dict(names)
    for path, name in names.items():
        sharing[name].append(path)
    for name, paths in sharing.items():
        if len(paths) == 1:
            continue
        taken = set(found.values()) - {name}
        above = [path.relative_to(root).parts[:-1] or (name,) for path in paths]
        for level in range(1, max(map(len, above)) + 1):
            new = [parts[-min(level, len(parts))] for parts in above]
            if len(set(new) - taken) == len(paths) and all(map(str.isprintable, new)):
                found.update(zip(paths, new, strict=True))
                break
    return found


def walk(
    folder: Path,
    on_error: Callable[[Path, OSError], object] = lambda *_: None,
    _above: frozenset[Path] = frozenset(),
) -> Iterator[tuple[Path, list[Path], list[Path]]]:
    """Yield each folder with its subfolders and files, from the top down and in order.

    The caller may remove subfolders to skip them. Links are followed, unless they lead to an
    ancestor. Hidden entries and the folders in NEVER_SEARCHED are left out.
    """
    if (real := Path(os.path.realpath(folder))) in _above:
        return
    try:
        names = [name for name in sorted(os.listdir(folder)) if is_searched(name)]
    except OSError as error:
        on_error(folder, error)
        return
    folders: list[Path] = []
    files: list[Path] = []
    for child in (folder / name for name in names):
        (folders if os.path.isdir(child) else files).append(child)
    yield folder, folders, files
    for child in folders:
        yield from walk(child, on_error, _above | {real})


def is_searched(name: str) -> bool:
    return not name.startswith(".") and name not in NEVER_SEARCHED


def is_model(folder: Path) -> bool:
    """Say whether a folder holds a model itself or in numbered versions."""
    if any(os.path.isfile(folder / name) for name in (MODEL_FILE, "model.json")):
        return True
    with suppress(OSError):
        return any(os.path.isfile(path / MODEL_FILE) for _, path in version_folders(folder))
    return False


def export_folders(version: Path) -> list[Path]:
    return [version, *(version / name for name in EXPORT_FOLDERS)]


def _misplaced_options(layout: Layout) -> Iterator[str]:
    own = [model.path for model in layout.models] or [path.parent for path in layout.importable]
    if not own:
        return
    exports = [version for model in layout.models for version in model.versions.values()]
    folders = {*layout.folders, *(folder for path in exports for folder in export_folders(path))}
    if layout.root in exports and layout.root.name.isdigit():  # One version was given alone.
        folders.add(layout.root.parent)
    for path in misplaced.options_files(sorted(folders), own):
        is_inside = path.is_relative_to(layout.root)
        yield misplaced.options_problem(layout.show(path) if is_inside else path)


def _misplaced_labels(layout: Layout) -> Iterator[str]:
    own = {model.path for model in layout.models}
    for model in layout.models:
        if len(model.versions) > 1 and not model.labels:
            above = (f for f in model.path.parents if f.is_relative_to(layout.root))
            folders = sorted({*above, *model.versions.values()} - own)
            for path in misplaced.label_files(folders, model.versions):
                yield f"{layout.show(path)} is not read: move it into {layout.show(model.path)}"


def version_number(name: str) -> int | None:
    return int(name) if re.fullmatch(r"[0-9]+", name) and int(name) < 2**63 else None


def version_folders(folder: Path) -> Iterator[tuple[int, Path]]:
    for name in sorted(os.listdir(folder)):
        if (number := version_number(name)) is not None and (folder / name).is_dir():
            yield number, folder / name


def importable_kind(path: Path) -> str | None:
    if path.suffix.lower() in KERAS_SUFFIXES:
        return None if _why_no_keras_model(path) else "Keras"
    if path.suffix.lower() == ".pb" and sniffing.is_graph(path):
        return FROZEN
    if sniffing.is_keras_architecture(path):
        return "Keras" if _weights_files(path.parent) else None
    return "TF.js" if path.name == "model.json" else None


def import_name(source: Path) -> str:
    return source.parent.name if source.name == "model.json" else source.stem


def weights_of(architecture: Path) -> Path:
    """Find the weights for a file from Keras's to_json: those of its name, or the only ones."""
    files, stem = _weights_files(architecture.parent), architecture.stem
    named = [path for path in files if re.sub(r"[._-]weights$", "", path.stem) == stem]
    if len(_architectures(architecture.parent)) == 1:
        named = named or files
    if len(named) != 1:
        raise SetupError(
            f"expected one file of weights for {architecture}, such as {stem}.weights.h5 beside "
            f"it, got {listed([path.name for path in files])}"
        )
    return named[0]


def _weights_files(folder: Path) -> list[Path]:
    return [path for path in _listing(folder) if _why_no_keras_model(path) == ONLY_WEIGHTS]


def _architectures(folder: Path) -> list[Path]:
    return list(filter(sniffing.is_keras_architecture, _listing(folder)))


def _listing(folder: Path) -> list[Path]:
    return next((files for _, _, files in walk(folder)), [])


def _why_no_keras_model(path: Path) -> str | None:
    if path.suffix.lower() not in KERAS_SUFFIXES:
        return None
    attributes = sniffing.hdf5_attributes(path)
    if attributes is not None and "model_config" in attributes:
        return None
    if path.name.endswith(".weights.h5") or sniffing.LAYER_NAMES & (attributes or set()):
        return ONLY_WEIGHTS
    return None if attributes is None else "it holds only weights or other data, and no model"


def _search(layout: Layout) -> None:
    def skip(folder: Path, error: OSError) -> None:
        layout.warnings.append(f"skipped {layout.show(folder)}: {error.strerror}")

    versioned: set[Path] = set()
    for folder, subfolders, files in walk(layout.root, skip):
        try:
            versions = _versions(folder, layout)
        except OSError as error:
            skip(folder, error)
            subfolders.clear()
            continue
        layout.folders.append(folder)
        if is_export := (folder / MODEL_FILE).is_file():
            subfolders[:] = [child for child in subfolders if child.name not in EXPORT_FOLDERS]
        if is_export and (versions or folder.parent in versioned):
            layout.warnings.append(
                f"skipped {layout.show(folder / MODEL_FILE)}: it is beside numbered versions, "
                f"but its folder is not a whole number. Expected {WANTED_LAYOUT}"
            )
        elif is_export:
            versions = {1: folder}
        elif versions:
            versioned.add(folder)
        if versions:
            _add_model(folder, versions, layout)
            subfolders[:] = [child for child in subfolders if child not in versions.values()]
        elif folder == layout.root / "code":
            subfolders.clear()
        elif not is_export:
            for file in files:
                _note_file(file, layout)


def _versions(folder: Path, layout: Layout) -> dict[int, Path]:
    versions: dict[int, Path] = {}
    for number, child in version_folders(folder):
        if (child / MODEL_FILE).is_file() and versions.setdefault(number, child) != child:
            layout.errors.append(
                f"{layout.show(versions[number])} and {layout.show(child)} are both version "
                f"{number}; remove one"
            )
    return versions


def _add_model(folder: Path, versions: dict[int, Path], layout: Layout) -> None:
    found: dict[str, int] = {}
    try:
        found = labels.read(folder, versions)
    except labels.NotVersionLabels as reason:
        layout.warnings.append(str(reason))
    except SetupError as error:
        layout.errors.append(str(error))
    for path in (version / MODEL_FILE for version in versions.values()):
        if sniffing.is_graph(path):
            layout.errors.append(
                f"{layout.show(path)} is a frozen graph under a SavedModel's name; "
                "give that file to `sagemaker-tfs import`"
            )
    if not folder.name.isprintable():
        layout.errors.append(f"the model name {folder.name!r} is not printable; rename its folder")
    layout.models.append(Model(folder.name or "model", folder, versions, found, root=layout.root))


def _note_file(path: Path, layout: Layout) -> None:
    layout.files.append(path)
    reasons = {
        "export.meta": "it is a session bundle, a format that TF Serving has removed",
        "checkpoint": "a checkpoint holds weights but no graph",
        "saved_model.pbtxt": "it is in text form",
    }
    if importable_kind(path):
        layout.importable.append(path)
    elif sniffing.is_keras_architecture(path):
        layout.warnings.append(f"skipped {layout.show(path)}: no file of weights is beside it")
    elif reason := _why_no_keras_model(path):
        # Hugging Face's export writes the weights a second time, beside its SavedModel.
        is_copy = is_model(path.with_name("saved_model"))
        if reason != ONLY_WEIGHTS or not (is_copy or _architectures(path.parent)):
            layout.warnings.append(f"skipped {layout.show(path)}: {reason}")
    elif reason := reasons.get(path.name):
        layout.warnings.append(f"skipped {layout.show(path)}: {reason}; export a SavedModel")
    elif path.name.endswith((".tar.gz", ".tgz", ".zip")):
        layout.warnings.append(f"skipped {layout.show(path)}: unpack it, or give its own path")
