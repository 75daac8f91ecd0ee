"""What the user asked an import to do with the signature."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sagemaker_tfs.errors import SetupError, listed


@dataclass(frozen=True)
class Options:
    outputs: list[str] = field(default_factory=list)
    signature_name: str | None = None
    method: str | None = None
    renames: list[str] = field(default_factory=list)  # each OLD:NEW
    inputs: list[str] = field(default_factory=list)  # of a frozen graph


def parse_renames(text: str) -> list[str]:
    pairs = [pair.strip() for pair in text.split(",") if pair.strip()]
    for pair in pairs:
        if ":" not in pair.strip(":"):
            raise SetupError(f"--rename must be OLD:NEW pairs separated by commas, got {pair!r}")
    return pairs


def new_names(
    renames: list[str], inputs: Collection[str], outputs: Collection[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Map every input and every output to its final name. A name is sought among inputs first."""
    sides = {name: name for name in inputs}, {name: name for name in outputs}
    renamed = set()
    for pair in renames:
        # The old name may hold a colon, as in Identity:1:scores.
        old, _, new = (part.strip() for part in pair.rpartition(":"))
        names = (old, old.removesuffix(":0"))
        found = next(((side, name) for name in names for side in sides if name in side), None)
        if found is None or not new:
            raise SetupError(
                f"--rename {pair}: expected one of the inputs {listed(inputs)} "
                f"or the outputs {listed(outputs)}, then a colon and a new name"
            )
        side, old = found
        if old in renamed:
            raise SetupError(f"--rename names {old!r} twice")
        renamed.add(old)
        side[old] = new
    for kind, side in zip(("inputs", "outputs"), sides, strict=True):
        final = list(side.values())
        if clashes := {name for name in final if final.count(name) > 1}:
            raise SetupError(f"--rename would give two {kind} the name {listed(clashes)}")
    return sides
