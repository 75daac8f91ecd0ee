"""The state machine, the table and the reference counts, with no process and no sleep."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from sagemaker_tfs import errors, settings
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.engine_client.client import EngineClient
from sagemaker_tfs.models import discovery
from sagemaker_tfs.models.names import ModelRef
from sagemaker_tfs.state.counters import InFlight
from sagemaker_tfs.state.table import EngineAddress, SharedTable
from sagemaker_tfs.supervisor.lifecycle.catalog import Catalog
from sagemaker_tfs.supervisor.lifecycle.record import NEXT_STATES, State
from sagemaker_tfs.supervisor.lifecycle.watcher import Watcher
from sagemaker_tfs.supervisor.on_demand.demand import Demand
from sagemaker_tfs.supervisor.processes.workspace import Workspace
from tests.support.samples import export
from tests.support.servers import MODELS, copy_model, write

ENGINES = (EngineAddress(1, "nowhere"),)


class Group:
    """This stands for engines, and records the numbers that they would hold."""

    keepers = ()

    def __init__(self):
        self.numbers = set()

    def addresses(self):
        return ENGINES

    def load(self, versions):
        added = {version.ref.version for version in versions}
        assert self.numbers.isdisjoint(added)
        self.numbers |= added

    def unload(self, versions):
        self.numbers -= {version.ref.version for version in versions}

    def retire(self, versions):
        assert {version.ref.version for version in versions} <= self.numbers


class Scene:
    def __init__(self, folder, **changes):
        folder.mkdir()
        variables = {"SAGEMAKER_TFS_ON_DEMAND": "true", "SAGEMAKER_TFS_MAX_LOADED_MODELS": "3"}
        parsed = replace(settings.load(settings.Variables(variables)), **changes)
        in_flight = InFlight(folder, parsed.workers)
        self.workspace = Workspace(parsed, folder, None, in_flight, pytest.fail)
        self.catalog = Catalog(self.workspace)
        self.catalog.phase = "serving"
        self.worker = EngineClient(SharedTable(folder), in_flight, 1)
        self.watcher = Watcher(self.workspace, self.catalog)

    def load(self, name="m", path=MODELS / "affine"):
        model, source = self.catalog.add(name), replace(discovery.scan(path).models[0], name=name)
        model.stage_all(self.workspace, source, self.workspace.new_folder("model"))
        model.host = SimpleNamespace(group=Group())
        model.group.load(model.on_engines)
        assert self.catalog.take_slot(model)
        self.catalog.serve(model)
        return model

    def request(self, name="m"):
        context = RequestContext(60)
        return context, self.worker.hold(ModelRef(name), context)

    def can_call(self, entry, number=1):
        try:
            serial = entry.versions[number].serial
            return self.worker._engines_of(entry.name, number, serial) == ENGINES
        except errors.Unavailable:
            return False

    def watch(self):
        for _ in range(2):  # A change must hold for two scans.
            self.watcher.scan()


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path / "runtime")


def test_only_the_listed_changes_are_made(scene):
    model = scene.catalog.add("m")
    for model.state, after in itertools.product(State, State):
        with scene.catalog.changed:
            if after in NEXT_STATES[model.state]:
                scene.catalog._change(model, after)
                assert model.state is after
            else:
                with pytest.raises(RuntimeError, match="cannot go from"):
                    scene.catalog._change(model, after)


def test_workers_see_a_model_from_the_end_of_its_load_to_the_start_of_its_unload(scene):
    catalog = scene.catalog
    failed = catalog.add("m")
    failed.resources.callback(undo := Mock())
    catalog.take_slot(failed)
    catalog.publish()
    assert not scene.worker.table().models
    catalog.remove(failed)
    assert undo.called and failed.state is State.GONE and len(catalog.free_slots) == 3
    model = scene.load()
    with pytest.raises(errors.Conflict):
        catalog.add("m")
    for busy in (State.UPDATING, State.MOVING):
        assert catalog.begin(model, busy)
        catalog.publish()
        assert "m" in scene.worker.table().models
        assert not any(catalog.begin(model, state, wait=False) for state in State)
        catalog.finish(model)
    assert catalog.begin(model, State.UNLOADING) and not scene.worker.table().models
    assert not catalog.begin(model, State.UNLOADING)


def test_an_unload_waits_for_its_requests_and_the_next_load_for_the_unload(scene):
    model = scene.load()
    model.resources.callback(freed := Mock())
    context, entry = scene.request()
    scene.catalog.begin(model, State.UNLOADING)
    with ThreadPoolExecutor() as pool:
        unload, load = pool.submit(scene.catalog.remove, model), pool.submit(scene.load)
        try:
            assert scene.worker.hold(ModelRef("m"), context) is entry and scene.can_call(entry)
            assert scene.catalog.pins.has_older(model.slot)
            assert not (freed.called or unload.done() or load.done())
        finally:
            context.end()
    assert freed.called and load.result().is_loaded


def test_a_request_that_outlasts_an_unload_cannot_reach_the_next_model(tmp_path):
    scene = Scene(tmp_path / "runtime", timeout=0)
    model, (_, entry) = scene.load(), scene.request()
    scene.catalog.begin(model, State.UNLOADING)
    scene.catalog.remove(model)
    scene.load()
    assert not scene.can_call(entry) and scene.can_call(scene.request()[1])


def test_a_drain_waits_for_no_request_to_another_model(scene):
    model, _ = scene.load(), scene.load("other")
    scene.request("other")
    scene.request()[0].end()
    scene.catalog.drain([model])
    assert scene.request()[1].slot == model.slot


def test_the_least_recently_used_goes_unless_it_is_pinned_or_busy(scene):
    demand, (a, b, c) = Demand(scene.catalog), map(scene.load, "abc")
    scene.request("a")[0].end()
    context, _ = scene.request("b")
    scene.catalog.begin(c, State.MOVING)
    assert demand.take_least_used(1 << 40) == [a] and a.state is State.UNLOADING
    scene.catalog.finish(c)
    context.end()
    assert [demand.take_least_used() for _ in range(3)] == [[c], [b], []]


def overwrite_keeping_size_and_time(path):
    draft = shutil.copy2(path, path.with_name(".draft"))
    draft.replace(path)


EDITS = {
    "asset": lambda model: write(model / "1/assets/cities.txt", "Oslo\n"),
    "variables": lambda model: overwrite_keeping_size_and_time(
        model / "1/variables/variables.index"
    ),
    "graph": lambda model: overwrite_keeping_size_and_time(model / "1/saved_model.pb"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_changed_files_load_beside_the_old_which_stay_for_their_requests(scene, tmp_path, edit):
    model = scene.load(path=(folder := copy_model("customers", tmp_path / "m")))
    context, old = scene.request()
    EDITS[edit](folder)
    scene.watcher.scan()
    assert model.group.numbers == {1}, "the copy may not have ended"
    scene.watch()
    spare = scene.worker.table().models["m"].versions[1].spare_number
    assert model.group.numbers == {1, spare} and scene.can_call(old)
    context.end()
    scene.watch()
    assert model.group.numbers == {spare} and not scene.can_call(old)
    assert [link.name for link in model.base_path.iterdir()] == [str(spare)]


@pytest.mark.parametrize("is_versioned", [True, False])
def test_changed_options_are_a_new_version_that_needs_no_load(scene, tmp_path, is_versioned):
    folder = copy_model("tabular" if is_versioned else "tabular/1", tmp_path / "m")
    model = scene.load(path=folder)
    context, old = scene.request()
    write(folder / "serving.toml", "[table]\nmissing = 7")
    write(folder / "code/requests.log", "Other files make no new version.")
    scene.watch()
    new = scene.worker.table().models["m"]
    assert new.versions[1].options.table.missing == 7 and old.versions[1].options is None
    assert scene.can_call(old) and scene.can_call(new)
    context.end()
    write(folder / "serving.toml", "[table")
    scene.watch()
    assert scene.can_call(new) and not scene.can_call(old) and model.group.numbers == {1}


def test_options_wait_for_the_files_that_came_with_them(scene, tmp_path):
    scene.load(path=(folder := copy_model("tabular", tmp_path / "m")))
    graph = (folder / "1/saved_model.pb").read_bytes()
    write(folder / "serving.toml", "[table]\nmissing = 7")
    (folder / "1/saved_model.pb").write_bytes(graph[:100])
    scene.watch()
    assert scene.worker.table().models["m"].versions[1].options is None
    (folder / "1/saved_model.pb").write_bytes(graph)
    scene.watch()
    assert scene.worker.table().models["m"].versions[1].options.table.missing == 7


def test_a_changed_preprocessor_is_a_new_version(scene, tmp_path):
    mean = (lambda x: {"y": x[:, 0, 0, :1]}, "float32", [None, 3, 8, 8])
    folder = export(tmp_path / "m/1", {"serving_default": mean}).parent
    config = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    write(folder / "preprocessor_config.json", json.dumps(config | {"image_mean": [0.5] * 3}))
    scene.load(path=folder)
    write(folder / "preprocessor_config.json", json.dumps(config | {"image_mean": [0.25] * 3}))
    scene.watch()
    assert set(scene.request()[1].versions[1].options.image.mean) == {0.25}


def test_a_removed_version_stays_for_its_requests(scene, tmp_path):
    model = scene.load(path=(folder := copy_model("affine", tmp_path / "m")))
    context, old = scene.request()
    shutil.rmtree(folder / "2")
    scene.watch()
    assert list(scene.request()[1].versions) == [1]
    assert model.group.numbers == {1, 2} and scene.can_call(old, 2)
    context.end()
    scene.watch()
    assert model.group.numbers == {1}
