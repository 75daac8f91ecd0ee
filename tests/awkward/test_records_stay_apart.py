"""Over generated signatures and requests, an answer depends on its own record and nothing else."""

import json
import math
from collections import Counter
from random import Random

import numpy as np
import pytest
import tensorflow as tf

from tests.support.servers import Server

# Each of these takes [rows, width]. Most would run on other shapes too, and mix up the rows.
STEPS = {
    "plain": lambda x: x + 1,
    "clipped": lambda x: tf.clip_by_norm(x, 10, axes=[-1]),
    "softmax": tf.nn.softmax,
    "summed": lambda x: tf.reduce_sum(x, -1, keepdims=True),
    "dense": lambda x: x @ tf.ones([x.shape[1], 2]),
    "first row": lambda x: x[0][None],
    "whole batch": lambda x: tf.reshape(tf.reduce_sum(x), [1, 1]),
}
# The product may hide in a function that a branch or a loop runs.
PLACES = {
    "top": lambda y, factor: y * factor,
    "if": lambda y, factor: tf.cond(tf.size(y) > 0, lambda: y * factor, lambda: y * factor),
    "case": lambda y, factor: tf.switch_case(tf.size(y), [lambda: y, lambda: y * factor]),
    "loop": lambda y, factor: tf.while_loop(
        lambda turn, _: turn < 1,
        lambda turn, y: (turn + 1, y * factor),
        (0, y),
        (tf.TensorShape([]), tf.TensorShape(None)),
    )[1],
}
LINES = "application/jsonlines"
SCALES = {"none": (), "scalar": [], "one": [1], "column": [None, 1], "vector": [None], "any": None}


def draw_signature(chance):
    return {
        "batch": chance.choice([None, None, 1]),
        "width": chance.choice([1, 2, 3]),
        "step": chance.choice(list(STEPS)),
        "scale": chance.choice(list(SCALES)),
        "place": chance.choice(["top", *PLACES]),
        "counts": chance.random() < 0.25,
    }


def function_of(case, counter):
    def run(x, scale=None):
        y = STEPS[case["step"]](x)
        with tf.control_dependencies([counter.assign_add(1)] if case["counts"] else []):
            if scale is None:
                return {"y": tf.identity(y)}
            # A model that takes only the first row takes only the first scale too.
            is_first = case["step"] in ("first row", "whole batch")
            factor = tf.reshape(scale, [-1])[0] if is_first else scale
            return {"y": PLACES[case["place"]](y, factor)}

    specs = [tf.TensorSpec([case["batch"], case["width"]], name="x")]
    if case["scale"] != "none":
        specs.append(tf.TensorSpec(SCALES[case["scale"]], name="scale"))
    return tf.function(run).get_concrete_function(*specs)


def draw_request(chance, case):
    is_flat = case["width"] == 1 and chance.random() < 0.7
    records = []
    for _ in range(chance.randint(1, 3)):
        x = [chance.choice([1, 2, 3, 7, 8, 9]) for _ in range(case["width"])]
        record = {"x": x[0] if is_flat else x}
        if case["scale"] != "none":
            record["scale"] = chance.choice([10, 10, 100])
        records.append(record)
    return records


def in_python(case, record):
    x = tf.reshape(tf.constant(record["x"], tf.float32), [1, case["width"]])
    return np.ravel(STEPS[case["step"]](x) * record.get("scale", 1))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    chance, root, module = Random(0), tmp_path_factory.mktemp("generated"), tf.Module()
    module.counter = tf.Variable(0)
    cases = {f"s{number}": draw_signature(chance) for number in range(120)}
    signatures = {name: function_of(case, module.counter) for name, case in cases.items()}
    tf.saved_model.save(module, str(root / "m/1"), signatures)
    return root, cases


def test_answers_depend_on_neither_earlier_requests_nor_other_records(cases):
    (root, cases), chance, seen = cases, Random(1), Counter()
    requests = [(name, draw_request(chance, cases[name])) for name in [*cases] * 6]

    def ask(server, name, records):
        attributes = f"tfs-signature-name={name}"
        if int(name[1:]) % 2:
            reply = server.invoke({"instances": records}, attributes=attributes)
        else:
            reply = server.invoke("\n".join(map(json.dumps, records)), LINES, attributes)
        return reply.status_code, reply.json()

    with Server(root) as server, Server(root) as fresh:
        replies = [ask(server.ready(), *request) for request in requests]
        # The second server meets each request after the ones that the first had yet to see.
        assert [ask(fresh.ready(), *request) for request in requests[::-1]] == replies[::-1]
        for (name, records), (status, reply) in zip(requests, replies, strict=True):
            case, where = cases[name], (cases[name], records, reply)
            seen[status] += 1
            if status != 200:
                assert status == 400 and case["counts"] and "never split" in reply["error"], where
                continue
            assert len(reply["predictions"]) == len(records), where
            for record, answer in zip(records, reply["predictions"], strict=True):
                np.testing.assert_allclose(
                    np.ravel(answer), in_python(case, record), 1e-5, err_msg=str(where)
                )
                (alone,) = ask(server, name, [record])[1]["predictions"]
                assert np.shape(alone) == np.shape(answer), where
                assert all(map(math.isclose, np.float16(alone).flat, np.float16(answer).flat))
    assert seen[200] > 250 and seen[400] > 10
