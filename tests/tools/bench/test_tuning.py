import io
import json
import re
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from sagemaker_tfs.errors import SetupError
from sagemaker_tfs.models import discovery
from sagemaker_tfs.tools.bench import agreement, merging, rows, summary, tuning
from sagemaker_tfs.tools.bench.load import Step
from sagemaker_tfs.tools.bench.ramp import Ramp
from sagemaker_tfs.tools.bench.tuning import BATCH_SIZE, BATCHING, ENGINES, KIND, WORKERS
from sagemaker_tfs.tools.harness.client import Response
from sagemaker_tfs.tools.replay.comparison import Tolerance
from tests.support.commands import run_here
from tests.support.samples import export
from tests.support.servers import ATTRIBUTES, Server, write

ROWS = [b"1,2", b"3,5", b"-4,9"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import tensorflow as tf

    functions = {
        "serving_default": lambda x: x / tf.reduce_max(tf.abs(x)),  # copies of a row hide this
        "by_row": lambda x: x * 2,
        "constant": lambda x: x * 0,
        "random": lambda x: x + tf.random.uniform(tf.shape(x)),
    }
    spec = [tf.TensorSpec([None, 2], name="x")]
    signatures = {name: tf.function(f, input_signature=spec) for name, f in functions.items()}
    any_length = [tf.TensorSpec([None, None], name="x")]
    signatures["any_length"] = tf.function(functions["serving_default"], input_signature=any_length)
    root = tmp_path_factory.mktemp("mixing")
    tf.saved_model.save(tf.Module(), str(root / "1"), signatures)
    return root


@pytest.fixture(scope="module")
def objection(model):
    def ask(signature, bodies=ROWS):
        headers = {"Content-Type": "text/csv", ATTRIBUTES: f"tfs-signature-name={signature}"}
        return merging.objection(server.url, headers, bodies, Tolerance())

    with Server(model, **tuning.EAGER | {BATCH_SIZE: 8}).ready() as server:
        yield ask


@pytest.mark.parametrize("bodies", [ROWS, ROWS[:2], [b"1,%d" % n for n in range(64)]])
def test_independent_rows_pass(objection, bodies):
    assert objection("by_row", bodies) is None


@pytest.mark.parametrize(
    "signature, bodies, reason",
    [
        ("serving_default", ROWS, "merged answers differ"),
        ("serving_default", [b"1,2", b"1,2", b"refused"], "two or more different rows"),
        ("serving_default", [b"1,2", b"1.0,2.0"], "all rows get the same answer"),
        # Only copies have the same shape, and so only they are merged.
        ("any_length", [b"1,2", b"3,5,7"], "too few different requests were merged"),
        ("any_length", [b"1,2", b"1.0,2.0", b"3,5,7"], "too few different requests were merged"),
        ("any_length", [b"1,2", b"3,5", b"3,5,7"], "merged answers differ"),
        ("constant", ROWS, "all rows get the same answer"),
        ("random", ROWS, "different answers even alone|shows no batches"),
        ("by_row", [b"1,2\n" * 9, b"3,4\n" * 9], "shows no batches"),
        ("by_row", [b"1,2\n" * 5, b"3,4\n" * 5], "too few different"),  # 10 rows > 8
    ],
)
def test_batching_is_refused_without_proof(objection, signature, bodies, reason):
    assert re.search(reason, objection(signature, bodies))


def test_a_model_that_mixes_rows_gets_no_batching(model, tmp_path, monkeypatch):
    request = write(tmp_path / "one.json", '{"instances": [[1, 2]]}')
    other = write(tmp_path / "other.json", '{"instances": [[3, 5]]}')
    fixed = ("--env", f"{WORKERS}=1", "--env", f"{ENGINES}=1", "--env", f"{BATCHING}=true")
    fixed += ("--env", "API_TOKEN=hunter2")
    monkeypatch.setattr(tuning, "may_try_openvino", lambda _: False)
    quick = ("--p99-ms", 1e6, "--seconds", 0.1, "--connections", 2)
    result = run_here("bench", request, "--also", other, "--model", model, *fixed, *quick, "--json")
    found = json.loads(result.stdout)
    assert found["batching"].startswith("not recommended: merged answers differ")
    assert found["best"]["env"] == {WORKERS: "1", ENGINES: "1", BATCHING: "auto"}
    assert "hunter2" not in result.stdout + result.stderr and "API_TOKEN" in found["notes"][-1]
    assert found["best"]["stages_ms"].keys() >= {"queue", "decode", "model", "encode", "other"}


@pytest.mark.parametrize(
    "body, kind, expected",
    [
        (
            b'title\na;b\r\n1;"x\ny"\r\n2;z',
            "text/csv",
            [b'title\na;b\r\n1;"x\ny"\r\n', b"title\na;b\r\n2;z"],
        ),
        (b"[1]\n[2]\n", "application/jsonlines", [b"[1]\n", b"[2]\n"]),
        (
            b'{"s": "x", "inputs": {"a": [1, 2]}}',
            "application/json",
            [b'{"s": "x", "inputs": {"a": [%d]}}' % n for n in (1, 2)],
        ),
        (b'{"a": [1, 2], "b": [1]}', "application/json", None),
        (b"\x89PNG", "image/png", None),
    ],
)
def test_rows(body, kind, expected):
    expected = expected or [body]
    assert rows.split(body, kind, lambda part: b"1" in part) == (len(expected), expected)


def test_rows_are_sampled_from_the_whole_array():
    np.save(stream := io.BytesIO(), np.arange(1000)[:, None])
    total, bodies = rows.split(stream.getvalue(), "application/x-npy", bool)
    assert total == 1000
    assert [np.load(io.BytesIO(body)).tolist() for body in bodies] == [
        [[n]] for n in range(0, 1000, 16)
    ]


@pytest.fixture
def tune(monkeypatch):
    """Search among made-up servers: `behaviour(variables)` gives a rate, a p99 and errors."""

    def run(behaviour, objection=None, given=(), body=b"[1, 2]", models=(), answer=None):
        def serving(_, env, *__):
            layout = SimpleNamespace(models=models)
            return nullcontext(SimpleNamespace(url=json.dumps(env), layout=layout))

        def measure(self, url, *_):
            rate, p99, errors = behaviour(json.loads(url.removesuffix("/invocations")))
            step = Step(1, seconds=1, errors=Counter(status=errors) if errors else Counter())
            for _ in range(rate):
                step.latencies.add(p99 / 1000)
            return [step]

        def answers(url, _, bodies):
            return dict.fromkeys(bodies, answer(json.loads(url)))

        monkeypatch.setattr(agreement, "answers", answers)
        monkeypatch.setattr(tuning, "may_try_openvino", lambda _: bool(answer))
        monkeypatch.setattr(Ramp, "run", measure)
        monkeypatch.setattr(merging, "objection", lambda *_: objection)
        monkeypatch.setattr(
            tuning.settings, "load", lambda _: SimpleNamespace(workers=2, cpus=4, batching=None)
        )
        monkeypatch.setattr(tuning, "serving", serving)
        ramp = Ramp(body, {"Content-Type": "application/json"}, 1, 1, p99_ms=50)
        run.tuner = tuner = tuning.Tuner(None, dict(given), ramp, [], Tolerance(), False, id, id)
        return tuner.run().variables, tuner.batching

    return run


def faster_with_more(env):
    rate = 100 * int(env[WORKERS]) * int(env[ENGINES]) * int(env.get(BATCH_SIZE, 1))
    return rate, 60 if env[ENGINES] == "4" else 10, env.get(BATCH_SIZE) == "64"


def test_the_fastest_settings_without_errors_in_the_budget_win(tune):
    chosen, batching = tune(faster_with_more)
    assert chosen == {WORKERS: "4", ENGINES: "2", BATCHING: "true", BATCH_SIZE: "16"}
    assert batching.startswith("recommended")


@pytest.mark.parametrize(
    "options", [{"objection": "no"}, {"body": b"[1, 1]"}, {"given": {BATCHING: "false"}}]
)
def test_speed_alone_does_not_recommend_batching(tune, options):
    chosen, batching = tune(faster_with_more, **options)
    assert chosen == {WORKERS: "4", ENGINES: "2", BATCHING: "auto"} | options.get("given", {})
    assert batching.startswith("not recommended")


def test_a_slight_gain_or_a_failed_start_changes_nothing(tune):
    def behaviour(env):
        if env[ENGINES] != "1":
            raise SetupError("out of memory")
        return 100 + int(env[WORKERS]) + (env[BATCHING] == "true"), 10, 0

    assert tune(behaviour)[0] == {WORKERS: "2", ENGINES: "1", BATCHING: "auto"}


def test_a_batch_size_that_fails_or_misses_the_budget_is_not_recommended(tune):
    def behaviour(env):
        if env.get(BATCH_SIZE) == "16":
            raise SetupError("out of memory")
        return 100, 60 if env[BATCHING] == "true" else 70, 0

    chosen, batching = tune(behaviour)
    assert chosen[BATCHING] == "auto" and batching.startswith("not recommended")


@pytest.mark.parametrize(
    "rates, workers, is_noisy",
    [
        ([100, 130, 101], "1", False),
        ([100, 130, 125], "2", True),  # The machine became quiet.
        ([125, 130, 100], "2", True),
        ([100, 90, 125], "2", True),
        ([100, 200, 125], "1", False),
        ([100, 50, 125], "2", False),
    ],
)
def test_a_gain_must_exceed_the_noise_of_the_baseline(tune, rates, workers, is_noisy):
    rates = iter(rates)

    def behaviour(env):
        if env[WORKERS] == "4":
            raise SetupError("out of memory")
        return next(rates), 10, 0

    assert tune(behaviour, given={ENGINES: "1", BATCHING: "false"})[0][WORKERS] == workers
    assert (f"{WORKERS}=1 is within the noise" in "".join(tune.tuner.notes)) == is_noisy


def reply(body, status=200):
    return Response(status, body, "application/json")


@pytest.mark.parametrize(
    "default, other, rate, verdict",
    [
        (reply(b"[1.0]"), reply(b"[1.000001]"), 200, "recommended"),
        (reply(b"[1.0]"), reply(b"[1.0]"), 102, "not recommended.*no clear gain"),
        (reply(b"[1.0]"), reply(b"[1.01]"), 200, "not recommended: its answers differ"),
        (reply(b"[1.0]"), reply(b"{}", 400), 200, "not recommended: it refuses"),
        (reply(b"{}", 400), reply(b"[1.0]"), 200, "not recommended: it answers"),
        (reply(b"[1.0]"), None, 200, "not recommended: the op Lgamma"),
    ],
)
def test_openvino_must_agree_and_gain(tune, default, other, rate, verdict):
    def answer(env):
        if KIND in env and other is None:
            raise SetupError("the op Lgamma")
        return other if KIND in env else default

    chosen, _ = tune(lambda env: (rate if KIND in env else 100, 10, 0), answer=answer)
    assert re.match(verdict, tune.tuner.openvino)
    assert (KIND in chosen) == (verdict == "recommended")


def test_openvino_is_tried_on_a_real_model_unless_an_engine_is_given(tmp_path):
    assert not tuning.may_try_openvino({KIND: "embedded"})
    fixed = ("--env", f"{WORKERS}=1", "--env", f"{ENGINES}=1", "--env", f"{BATCHING}=false")
    quick = ("--p99-ms", 1e6, "--seconds", 0.1, "--connections", 1, "--json")
    export(tmp_path / "m/1", {"serving_default": (lambda x: x * 2, "float32", [None])})
    request = write(tmp_path / "request.json", '{"instances": [1, 2]}')
    result = run_here("bench", request, "--model", tmp_path / "m", *fixed, *quick)
    found = json.loads(result.stdout)
    assert "agreed with the default engine's" in found["openvino"]
    assert [trial["env"].get(KIND) for trial in found["trials"]] == [None, "openvino", None]


def test_a_model_with_state_keeps_one_engine(tune, tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.total = tf.Variable(0.0)
    count = tf.function(lambda x: module.total.assign_add(x), [tf.TensorSpec([], name="x")])
    tf.saved_model.save(module, str(tmp_path / "1"), count)
    assert tune(faster_with_more, models=discovery.scan(tmp_path).models)[0][ENGINES] == "1"


def test_variables_from_the_shell_are_named(monkeypatch):
    monkeypatch.setenv("SAGEMAKER_TFS_INTRA_OP_PARALLELISM", "3")
    (note,) = summary.other_variables([WORKERS])
    assert "SAGEMAKER_TFS_INTRA_OP_PARALLELISM" in note and WORKERS not in note
