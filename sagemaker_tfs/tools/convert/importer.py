"""Write one new version of a model, whole or not at all."""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import tensorflow as tf
import tomli_w
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from sagemaker_tfs.errors import ServingError, SetupError, listed
from sagemaker_tfs.models import discovery, faults, op_packages, saved_model, sniffing
from sagemaker_tfs.models.options import file as options_file
from sagemaker_tfs.models.options import hugging_face, text_files
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tools.convert import frozen_graph, signature_edits, tfjs_model
from sagemaker_tfs.tools.convert.options import Options

_EXPECTED = (
    "a TF.js model.json, a .keras or .h5 file, a frozen graph, a SavedModel, "
    "or a folder with one of them"
)


def import_model(source: Path, destination: Path, version: int | None, options: Options) -> Path:
    tf.get_logger().setLevel("ERROR")
    is_new = not destination.exists()
    taken = {} if is_new else dict(discovery.version_folders(destination))
    if version is None:
        version = max(taken, default=0) + 1
    if not 0 <= version < 2**63:
        raise SetupError(f"--version must be a whole number from 0, got {version}")
    if version in taken:
        raise SetupError(
            f"{taken[version]} exists, and is never overwritten; choose another --version"
        )
    if (destination / discovery.MODEL_FILE).exists():
        raise SetupError(
            f"DEST must be a folder for versions, but {destination} is itself a SavedModel"
        )
    try:
        destination.mkdir(parents=True, exist_ok=True)
        # The draft is in DEST so that one rename publishes it, and is hidden from servers.
        with tempfile.TemporaryDirectory(prefix=".import-", dir=destination) as scratch:
            draft = Path(scratch, "draft")
            found, options_folder = _find(source, Path(scratch))
            _write(found, draft, options)
            _check_loads(draft)
            root = source if source.is_dir() else Path(scratch)
            hugging_face.copy_files(found, root, draft)
            text_files.copy_files(found, root, options_folder, draft)
            _carry_options(options_folder, draft, destination, bool(taken))
            return draft.rename(destination / str(version))
    finally:
        if is_new:
            with suppress(OSError):
                destination.rmdir()  # only if nothing was written


def _find(source: Path, scratch: Path) -> tuple[Path, Path]:
    """Return the model, and the folder in which its serving.toml would be."""
    if not source.exists():
        raise SetupError(f"{source} does not exist; expected {_EXPECTED}")
    if source.is_file() and source.suffix.lower() == ".json":
        return source, source.parent
    layout = discovery.scan_path(source, scratch, Limits().archive_bytes)
    found = [model.versions[max(model.versions)] for model in layout.models] + layout.importable
    if len(found) != 1:
        got = listed([str(path) for path in found or layout.files])
        skipped = "".join(f"; {warning}" for warning in layout.warnings)
        raise SetupError(f"expected {source} to be {_EXPECTED}; found {got}{skipped}")
    return found[0], layout.models[0].path if layout.models else found[0].parent


def _carry_options(folder: Path, draft: Path, destination: Path, has_versions: bool) -> None:
    """Without its serving.toml, the copy would answer differently from the original."""
    source, target = folder / discovery.OPTIONS_FILE, destination / discovery.OPTIONS_FILE
    sections = options_file.parse(folder, None).get(str(source), {})
    sections.pop("traffic", None)  # Its weights are for the versions beside the original.
    sections.get("text", {}).pop("tokenizer", None)  # The copy is the version's tokenizer.json.
    if not sections or target.exists():
        return
    remedy = f"write the file that the imported model needs as {target}, and import again"
    if has_versions:
        raise SetupError(f"{source} would also apply to the versions that DEST has; {remedy}")
    try:
        signatures = saved_model.read(draft).signatures
        options = options_file.read(folder, os.environ.get(options_file.VARIABLE), signatures)
    except SetupError as error:
        raise SetupError(f"{error}; {remedy}") from None
    if "names" in sections.get("classes", {}) and options and options.classes:
        labels = options.classes.labels
        sections["classes"]["names"] = [name.decode() for name in labels.names] if labels else []
    target.write_text(tomli_w.dumps(sections), "utf-8")


def _write(source: Path, draft: Path, options: Options) -> None:
    kind = discovery.importable_kind(source)
    if options.inputs and kind != discovery.FROZEN:
        raise SetupError(f"--inputs applies only to a frozen graph, and {source} is not one")
    if source.is_dir():
        saved, _, mends = saved_model.read_loadable(source)
        ignored = shutil.ignore_patterns(".import-*")
        shutil.copytree(source, draft, copy_function=shutil.copyfile, ignore=ignored)
        for folder in (draft, *filter(Path.is_dir, draft.rglob("*"))):
            folder.chmod(0o755)  # the source may be read-only
        if mends:
            (draft / discovery.MODEL_FILE).write_bytes(saved.SerializeToString())
            (draft / "fingerprint.pb").unlink(missing_ok=True)  # It describes the old file.
    elif kind == discovery.FROZEN:
        frozen_graph.write(source, draft, options)
        options = replace(options, inputs=[], outputs=[])
    elif kind == "Keras" or sniffing.is_keras_architecture(source):
        from sagemaker_tfs.tools.convert import keras_model

        keras_model.write(source, draft)
    else:
        tfjs_model.write(source, draft, options.outputs)
        options = replace(options, outputs=[])
    try:
        signature_edits.apply(draft, options)
    except ServingError as error:
        raise SetupError(f"the warm-up file is corrupt: {error}") from None


def _check_loads(folder: Path) -> None:
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            loader = SavedModelLoader(str(folder))
            op_packages.load(
                op_packages.used_by(loader.get_meta_graph_def_from_tags(["serve"]).graph_def)
            )
            loader.load(session, ["serve"])
    except Exception as error:
        reason = str(error).partition("Original stack trace")[0][:1000]
        raise SetupError(
            f"the imported model does not load: {faults.with_remedy(reason)}"
        ) from None
