"""Which entry of the model table an invocation uses, while the table keeps changing."""

import itertools
from unittest.mock import Mock

from sagemaker_tfs import settings
from sagemaker_tfs.frontend.protocol import Request, Resources
from sagemaker_tfs.frontend.sagemaker import dispatch
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.settings import Variables
from sagemaker_tfs.state.table import (
    EngineAddress,
    ModelEntry,
    ModelTable,
    ScriptAddress,
    SharedTable,
    VersionEntry,
)


def table_numbered(number):
    engine, script = EngineAddress(number, 1, 2), ScriptAddress((str(number),), reads_body=True)
    entry = ModelEntry("m", "", {1: VersionEntry(1, frozenset())}, {}, (engine,), False, script, "")
    return ModelTable("serving", None, {"m": entry}, "m")


def open_exchange(script, context, predict):
    """The reply names the script's process and the engine that it was given."""

    def invoke(fields, engine, body):
        return "reply", (int(script.sockets[0]), engine), None, None

    return Mock(invoke=invoke)


def test_a_script_and_its_engine_come_from_one_table_and_not_an_earlier_requests(tmp_path):
    shared, numbers, published = SharedTable(tmp_path), itertools.count(1), []

    def table():
        published.append(next(numbers))  # a new one at every look, as if between any two steps
        shared.publish(table_numbered(published[-1]))
        return shared.current()

    engines = Mock(lend=lambda entry: entry.engines[0], table=table)
    scripts = Mock(open=open_exchange, stand_in=None)
    resources = Resources(settings.load(Variables({})), table, None, engines, scripts, None)
    for _ in range(3):
        published.clear()
        script, engine = dispatch.invoke(resources, Request({}, b"", RequestContext(60))).body
        assert script == engine and script in published
