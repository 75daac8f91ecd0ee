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
    script, versions = ScriptAddress((str(number),), True), {number: VersionEntry(1, frozenset())}
    entry = ModelEntry("m", "", versions, {}, (EngineAddress(1, ""),), False, script, "")
    return ModelTable("serving", None, {"m": entry}, "m")


def open_exchange(script, context, predict):
    """The reply names the script's process and the version that the request was given."""
    reply = "reply", (int(script.sockets[0]), context.picked[1]), None, None
    return Mock(invoke=lambda fields, body: reply)


def test_a_script_and_its_version_come_from_one_table_and_not_an_earlier_requests(tmp_path):
    shared, numbers, published = SharedTable(tmp_path), itertools.count(1), []

    def table():
        published.append(next(numbers))  # a new one at every look, as if between any two steps
        shared.publish(table_numbered(published[-1]))
        return shared.current()

    scripts = Mock(open=open_exchange, proxy_ports=lambda: (1, 2))
    resources = Resources(settings.load(Variables({})), table, None, None, scripts, None)
    for _ in range(3):
        published.clear()
        script, version = dispatch.invoke(resources, Request({}, b"", RequestContext(60))).body
        assert script == version and script in published
