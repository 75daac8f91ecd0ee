"""[traffic]: how the requests that name no version are shared among a model's versions."""

import math
from collections.abc import Collection, Mapping
from hashlib import blake2b

from sagemaker_tfs.errors import InvalidInput, listed, quoted
from sagemaker_tfs.models.labels import STABLE
from sagemaker_tfs.models.options.section import Section, is_number

Weights = dict[int, float]  # by version, each above 0. Empty if the highest version takes all.
# A request whose id starts with this gets the heaviest version, and not a share of each.
ONE_VERSION_PREFIX = "one-version-"
_LARGEST_WEIGHT = 1e9


def read(section: Section, versions: Collection[int], labels: Mapping[str, int]) -> Weights:
    if not section.values:
        return default(labels)
    weights: Weights = {}
    for key in section.values:
        weight = section.get(key, "a number from 0 to 1e9, such as 90", _is_weight, 0)
        if weight:  # A key of weight 0 may name a label or a version that does not exist.
            version = _version(section, key, versions, labels)
            # Two labels may name one version, as when a canary has just been promoted.
            weights[version] = weights.get(version, 0) + weight
    if not weights:
        raise InvalidInput("[traffic] expected at least one weight above 0, got none")
    return dict(sorted(weights.items()))


def default(labels: Mapping[str, int]) -> Weights:
    """Return the weights of a model that has no [traffic] section."""
    return {labels[STABLE]: 1} if STABLE in labels else {}


def heaviest(weights: Weights) -> int:
    """The oldest version wins a tie, since it is the one that has been tried for longest."""
    return max(sorted(weights), key=weights.__getitem__)


def pick(weights: Weights, model: str, request_id: str) -> int:
    """Use rendezvous hashing, so that raising one weight moves ids only towards that version."""
    if len(weights) == 1:
        return next(iter(weights))
    if request_id.startswith(ONE_VERSION_PREFIX):
        return heaviest(weights)

    def score(version: int) -> float:
        digest = blake2b(f"{version}/{request_id}/{model}".encode(), digest_size=6).digest()
        return weights[version] / -math.log((int.from_bytes(digest) + 0.5) / 2**48)

    return max(weights, key=score)


def describe(weights: Weights) -> str:
    total = sum(weights.values())
    shares = [f"{100 * weight / total:.4g}% to version {v}" for v, weight in weights.items()]
    return ", ".join(shares) or "all to the highest version"


def _is_weight(value: object) -> bool:
    return is_number(value) and 0 <= value <= _LARGEST_WEIGHT  # type: ignore[operator]


def _version(
    section: Section, key: str, versions: Collection[int], labels: Mapping[str, int]
) -> int:
    found = {version for version in versions if (key.lstrip("0") or key[:1]) == str(version)}
    found |= {labels[key]} if key in labels else set()
    if len(found) > 1:
        raise section.refusal(key, f"it is a version, but also the label of version {labels[key]}")
    if not found:
        known = f" or of the labels {listed(labels)}" if labels else " (it has no labels.json)"
        raise InvalidInput(
            f"[traffic] expected one of the model's versions {listed(versions)}{known}, "
            f"got {quoted(key)}"
        )
    return found.pop()
