"""One version as data, whether it was read from a folder or is being served."""

from collections.abc import Collection, Mapping
from typing import Any

from sagemaker_tfs.formats import images
from sagemaker_tfs.formats.options import ModelOptions, TextOptions
from sagemaker_tfs.formats.text.reader import TEXT
from sagemaker_tfs.models import contract, samples
from sagemaker_tfs.models.options.version import Findings
from sagemaker_tfs.tensors.signatures import Signature, TensorSpec, default_name
from sagemaker_tfs.tensors.traits import Feature

Report = dict[str, Any]
_MOST_EXAMPLE_VALUES = 1024


def describe(
    number: int,
    signatures: Mapping[str, Signature],
    stateful: Collection[str],
    options: ModelOptions,
    findings: Findings,
    destination: samples.CurlDestination,
    usual: set[int],  # the versions that a request may get if it names none
) -> Report:
    at = destination if usual == {number} else destination._replace(version=number)
    default, text = signatures.get(default_name(signatures)), options.text
    refusals = (
        [images.refusal(i, options.image) for i in default.inputs.values()] if default else []
    )
    return {
        "version": number,
        "signatures": [
            {
                "name": name,
                "method": signature.method,
                "stateful": name in stateful,
                "not_batched": signature.batching_obstacle,
                "inputs": [_tensor(spec) for spec in signature.inputs.values()],
                "outputs": [_tensor(spec) for spec in signature.outputs.values()],
                "ragged_inputs": signature.traits.ragged_inputs,
                "renamed_inputs": signature.traits.renamed_inputs,
                "sparse_inputs": {n: s.parts for n, s in signature.traits.sparse_inputs.items()},
                "features": [_feature(*item) for item in signature.traits.features.items()],
                "contract": _contract(contract.of(signature, options.of(signature, signatures))),
                "curl": samples.curl_line(at, signature),
            }
            for name, signature in signatures.items()
        ],
        "mends": list(findings.mends),
        "preprocessor": findings.preprocessor,
        "image_refusal": next(filter(None, refusals), None),
        "text": _text(text, findings) if text and not text.refusal else None,
        "text_refusal": f"it cannot take text: {text.refusal}" if text and text.refusal else None,
    }


def _text(options: TextOptions, findings: Findings) -> Report:
    labels = options.classes and options.classes.labels
    return {
        "tokenizer": findings.tokenizer,
        "column": list(options.columns or [TEXT]),
        "max_length": options.max_length,
        "truncate": options.truncate,
        "pooling": options.pooling,
        "normalize": options.normalize if options.embedding else None,
        "classes": [name.decode() for name in labels.names] if labels else None,
    }


def _contract(found: contract.Contract) -> Report:
    return {
        "kind": found.kind,
        "fields": [
            _tensor(field) | {"required": field.is_required, "example_shape": field.example_shape}
            for field in found.fields
        ],
        "is_bare": found.is_bare,
        "has_records": found.has_records,
        "example": found.example(_MOST_EXAMPLE_VALUES),
    }


def _tensor(spec: TensorSpec | contract.Field) -> Report:
    shape = None if spec.shape is None else list(spec.shape)
    return {"name": spec.name, "dtype": spec.dtype.name, "shape": shape}


def _feature(name: str, feature: Feature) -> Report:
    default = feature.default and [
        value.decode(errors="replace") if isinstance(value, bytes) else value
        for value in feature.default
    ]
    return {
        "name": name,
        "dtype": feature.dtype,
        "shape": [-1] if feature.shape is None else list(feature.shape),
        "required": not feature.is_optional,
        "default": default[0] if default and feature.shape == () else default,
    }
