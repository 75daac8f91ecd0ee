"""Ops that make a graph more than a function of its inputs, which an import refuses."""

import re
from collections.abc import Iterable
from pathlib import Path

from sagemaker_tfs.errors import SetupError, listed

_KINDS = {
    "run Python code": re.compile(r"(Eager)?PyFunc(Stateless)?"),
    "reach files or the network": re.compile(
        r"(Read|Write)File|MatchingFiles|ImmutableConst|FileSystemSetConfiguration|\w*Reader(V2)?"
        r"|Save(V2|Slices)?|Restore(V2|Slice)?|MergeV2Checkpoints|DistributedSave|\w*Saver"
        r"|InitializeTableFromTextFile(V2)?|LoadAndRemapMatrix|GenerateVocabRemapping"
        r"|CreateSummary\w+Writer|Debug(Identity|NanCount|NumericSummary)\w*|(Try)?Rpc\w*"
        r"|\w*Dataset\w*|SimpleMLLoadModel\w*"
    ),
}


def check(source: Path, ops: Iterable[str]) -> None:
    used = set(ops)
    for danger, pattern in _KINDS.items():
        if found := list(filter(pattern.fullmatch, used)):
            raise SetupError(
                f"{source} is not imported, since it would {danger} with {listed(found)}"
            )
