"""The `context` argument of a script's handlers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # the script's own requirements decide which NumPy and gRPC it gets
    import grpc
    from numpy.typing import ArrayLike, NDArray


class _Fields(NamedTuple):
    model_name: str | None
    model_version: str | None
    method: str | None
    rest_uri: str
    grpc_port: str
    channel: grpc.Channel
    custom_attributes: str | None
    request_content_type: str
    accept_header: str
    content_length: int
    timeout: float


class Context(_Fields):
    """AWS's named tuple, and `predict`."""

    _predict: Callable[..., dict[str, NDArray[Any]]]

    def predict(
        self,
        inputs: ArrayLike | Mapping[str, ArrayLike],
        *,
        model_name: str | None = None,
        model_version: int | None = None,
        model_label: str | None = None,
        signature_name: str | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Run a model on arrays, and return its outputs by name.

        By default this is the model, version and signature that the request chose. An error
        that the script does not catch reaches the client with its own status.
        """
        version = None if model_version is None else int(model_version)
        return self._predict(inputs, model_name, version, model_label, signature_name)
