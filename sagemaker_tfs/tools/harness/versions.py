"""Keep all the requests of one run on one version of each model."""

import uuid
from collections.abc import Callable

from sagemaker_tfs.errors import InvalidInput, SetupError
from sagemaker_tfs.inference import tfs_uri
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.tools.harness.responses import Response

_Choice = tuple[str, str | None, str | None]  # the target model, the model's name and the label


class OneVersion:
    """A run's requests all carry `request_id`, for which a server picks its heaviest version.

    The first reply names that version. The requests do not name it, because a script would see
    their attributes change, unless the server moves to another version during the run.
    """

    def __init__(self) -> None:
        self.request_id = traffic.ONE_VERSION_PREFIX + uuid.uuid4().hex
        self._versions: dict[_Choice, str] = {}
        self._moved: set[_Choice] = set()

    def exchange(self, attributes: str, target: str, send: Callable[[str], Response]) -> Response:
        """`send` makes the request with the attributes that it is given."""
        asked = _parse(attributes)
        if asked is None or asked.model_version is not None:
            return send(attributes)
        choice = target, asked.model_name, asked.model_label
        if choice not in self._moved:
            response = send(attributes)
            version = _version_of(response)
            if version is None or self._versions.setdefault(choice, version) == version:
                return response
            self._moved.add(choice)
        response = send(_naming(self._versions[choice], attributes))
        if response.status == 404 and _version_of(response) is None:
            raise SetupError(
                f"the server changed versions during the run, and version {self._versions[choice]} "
                f"no longer answers: {response.message}"
            )
        return response


def _parse(attributes: str) -> tfs_uri.Attributes | None:
    try:
        return tfs_uri.parse(attributes)
    except InvalidInput:  # The server explains the fault in its reply.
        return None


def _version_of(response: Response) -> str | None:
    named = _parse(response.attributes)
    return named.model_version if named else None


def _naming(version: str, attributes: str) -> str:
    """Drop any label, since a request may not name both."""
    kept = [
        pair
        for pair in attributes.split(",")
        if pair and pair.partition("=")[0].strip().lower() != "tfs-model-label"
    ]
    return ",".join([*kept, f"tfs-model-version={version}"])
