"""The routes that describe the server. Like probes, they are not counted as requests."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from sagemaker_tfs.formats.interface import UNBOUNDED_COST
from sagemaker_tfs.frontend.page import files, openapi
from sagemaker_tfs.frontend.protocol import PROBE, Lane, Request, Resources, Route, probe
from sagemaker_tfs.inference.target import ModelVersion, Target
from sagemaker_tfs.inference.tfs_uri import TfsUri
from sagemaker_tfs.models import contract, samples, version_report
from sagemaker_tfs.models.names import ModelRef, parse_version
from sagemaker_tfs.models.options import traffic
from sagemaker_tfs.state.table import ModelEntry
from sagemaker_tfs.tensors import signatures
from sagemaker_tfs.transport.replies import Reply, json_reply

_PAGE_SIZE = 100


def routes(resources: Resources) -> Iterator[Route]:
    yield probe("/page/{name}", GET=lambda _, name: files.reply(name))
    for path, handler in (
        ("/inspect", _models),
        ("/inspect/{name}", _model),
        ("/openapi.json", _openapi),
    ):
        yield Route(path, PROBE, {"GET": partial(handler, resources)}, Lane.MANAGEMENT)


def _models(resources: Resources, request: Request) -> Reply:
    """List a page of the models whose names hold `search`. This loads none."""
    query, table = _query(request), resources.table()
    search, after = query.get("search", "").casefold(), query.get("after", "")
    names = [n for n in resources.engines.known_models(request.context) if search in n.casefold()]
    rest = [name for name in names if name > after]
    shown = [_summary(resources, name, table.models.get(name)) for name in rest[:_PAGE_SIZE]]
    return json_reply(
        {
            "problem": table.problem,
            "default_model": table.default_model or resources.settings.default_model,
            "count": len(names),
            "has_more": len(rest) > len(shown),
            "models": shown,
        }
    )


def _summary(resources: Resources, name: str, entry: ModelEntry | None) -> dict[str, Any]:
    if entry is None:
        return {"name": name, "state": "not loaded"}
    traits, batching = entry.versions[_usual(entry)].traits, resources.settings.batching
    default = traits.get(signatures.default_name(traits))
    is_up = entry.engines and (not entry.script or entry.script.sockets)
    return {
        "name": name,
        "state": "ready" if is_up else "restarting",
        "version_numbers": list(map(str, sorted(entry.versions, reverse=True))),
        "usual_version": str(_usual(entry)),
        "labels": entry.labels,
        "traffic": {str(version): weight for version, weight in entry.weights.items()},
        "script": entry.script and entry.script.name,
        "batched": bool(batching and default and not (batching.is_auto and default.obstacle)),
    }


def _model(resources: Resources, request: Request, name: str) -> Reply:
    """Describe one model. Under --on-demand this loads it, as a call would."""
    context = request.context
    context.is_use = name not in resources.table().models
    entry = resources.engines.hold(ModelRef(name), context)
    versions = [
        resources.engines.metadata(ModelRef(name, number), context)
        for number in sorted(entry.versions, reverse=True)
    ]
    is_default = name == resources.table().default_model
    origin = _query(request).get("origin", f"http://{request.environ.get('HTTP_HOST', '')}")
    destination = samples.CurlDestination(origin, name, is_default, entry.script is not None)
    usual = set(entry.weights) or {max(entry.versions)}
    summary = _summary(resources, name, entry) | {
        "by_path": resources.settings.loads_on_request,
        "serving_toml": entry.versions[max(entry.versions)].findings.draft,
        "path": entry.versions[max(entry.versions)].findings.model_folder,
    }

    def write() -> Reply:
        reports = [
            version_report.describe(
                model.version,
                model.signatures,
                model.stateful,
                model.options,
                entry.versions[model.version].findings,
                destination,
                usual,
            )
            for model in versions
        ]
        return json_reply(summary | {"versions": reports})

    return resources.inference.compute(UNBOUNDED_COST, write, context)


def _openapi(resources: Resources, request: Request) -> Reply:
    query, table, context = _query(request), resources.table(), request.context
    names = sorted(table.models, key=lambda name: (name != table.default_model, name))
    if chosen := query.get("model"):
        names = [chosen]
    elif query.keys() & {"version", "signature"}:
        names = names[:1]
    described = []
    for name in names[:_PAGE_SIZE]:
        context.is_use = name not in resources.table().models
        if context.is_use and not chosen:  # It has been evicted meanwhile.
            continue
        entry = resources.engines.hold(ModelRef(name), context)
        attributes = {} if name == table.default_model else {"tfs-model-name": name}
        number = _usual(entry)
        if "version" in query:
            number = parse_version(query["version"], "version")
            attributes["tfs-model-version"] = str(number)
        model = resources.engines.metadata(ModelRef(name, number), context)
        signature = _signature_name(model, query.get("signature"))
        if signature != signatures.default_name(model.signatures):
            attributes["tfs-signature-name"] = signature
        target = Target(TfsUri(ModelRef(name)), model, model.signatures[signature])
        found = None if entry.script else contract.of(target.signature, target.options)
        described.append(openapi.Described(name, attributes, found))
    return json_reply(openapi.document(described, resources.settings.loads_on_request))


def _signature_name(model: ModelVersion, asked: str | None) -> str:
    if asked:
        return signatures.choose(model.signatures, asked).name
    name = signatures.default_name(model.signatures)
    return name if name in model.signatures else next(iter(model.signatures))


def _usual(entry: ModelEntry) -> int:
    return traffic.heaviest(entry.weights) if entry.weights else max(entry.versions)


def _query(request: Request) -> dict[str, str]:
    return dict(parse_qsl(request.environ["QUERY_STRING"]))
