"""[classes]: which output holds a classifier's scores, and what its classes are called."""

from pathlib import PurePath

from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.formats.options import ClassOptions
from sagemaker_tfs.models.options.section import Section, is_texts
from sagemaker_tfs.tensors.ranked import Labels
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec

KEYS = ("names", "top_k", "softmax", "output")


def read(section: Section, signature: Signature) -> ClassOptions:
    spec = _output(section, signature)
    options = ClassOptions(
        spec.name,
        _labels(section),
        section.get("top_k", "a whole number from 1", lambda v: type(v) is int and v > 0, None),
        section.get("softmax", "true or false", lambda v: type(v) is bool, False),
    )
    if (
        spec.shape
        and spec.shape[-1] != -1
        and (problem := options.ranking_problem(spec, spec.shape[-1]))
    ):
        raise InvalidInput(f"[classes] {problem}")
    return options


def _output(section: Section, signature: Signature) -> TensorSpec:
    traits = signature.traits
    parts = {
        p for n in (*traits.ragged_outputs.values(), *traits.sparse_outputs.values()) for p in n
    }
    plain = [name for name in signature.outputs if name not in parts]
    name = section.get("output", f"one of {listed(plain)}", lambda v: v in plain, None)
    if name is None and len(plain) != 1:
        raise section.refusal(
            "output", f"expected the name of the output with the scores, among {listed(plain)}"
        )
    spec = signature.outputs[plain[0] if name is None else name]
    # The shape [-1] holds one score for each row, and a middle dimension counts tokens or pixels.
    has_classes = spec.shape is None or (
        spec.shape not in ((), (-1,)) and set(spec.shape[1:-1]) <= {1}
    )
    if spec.dtype.kind not in ("float", "int") or not has_classes:
        raise section.refusal("output", f"expected numbers shaped [rows, classes], got {spec}")
    return spec


def _labels(section: Section) -> Labels | None:
    names = section.get(
        "names",
        "a list of names, or the name of a text file",
        lambda v: v and (type(v) is str or is_texts(v)),
        None,
    )
    if isinstance(names, str):
        names = _lines(section, names)
    return None if names is None else Labels(tuple(name.encode() for name in names))


def _lines(section: Section, name: str) -> list[str]:
    path = section.folder / name
    # A file outside the folder would not be packaged, and replies must not reveal its lines.
    if PurePath(name).is_absolute() or ".." in PurePath(name).parts:
        raise section.refusal("names", f"expected a file in the model's folder, got {quoted(name)}")
    try:
        if not path.is_file():
            raise section.refusal("names", f"found no file {quoted(name)} in {section.folder}")
        text = path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise section.refusal("names", f"cannot read {path} as UTF-8 text: {error}") from None
    lines = [line.strip() for line in text.rstrip().split("\n")]
    for number, line in enumerate(lines, 1):
        if not line or "\0" in line:
            raise section.refusal(
                "names",
                f"expected a name in UTF-8 on each line of {path}, "
                f"got {quoted(line) if line else 'none'} on line {number}",
            )
    return lines
