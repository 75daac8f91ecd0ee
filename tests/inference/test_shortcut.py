"""The shortcut for plain rows gives what the long way gives, or stands back."""

import json
from collections import Counter
from random import Random

import numpy as np
import pytest

from sagemaker_tfs.formats.csv import reader as csv_reader
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import body as json_body
from sagemaker_tfs.formats.json.plain_rows import PlainRows
from sagemaker_tfs.formats.json.tensors import Rules
from sagemaker_tfs.inference import answers, documents, loose_json
from sagemaker_tfs.inference.backend import ModelVersion, Prediction
from sagemaker_tfs.inference.context import RequestContext
from sagemaker_tfs.inference.inference import Inference
from sagemaker_tfs.inference.shortcut import Shortcut
from sagemaker_tfs.settings import Limits
from tests.support.samples import signature

NUMBERS = ["0", "-0", "7", "-3", "2147483648", "9007199254740993", "1" * 25, "0.1", "-0.0", "1e39"]
DAMAGE = ["", " ", "\n", "1", "e", "-", ".", ",", "[", "]", "[]", "true", "null", '"', "}", "NaN"]


class Echo:
    def __init__(self, found, stateful=frozenset()):
        self.model = ModelVersion("m", 1, {found.name: found}, None, stateful)

    def metadata(self, *_):
        return self.model

    def predict(self, call, _):
        return Prediction({"y": call.inputs["x"]}, 1)


def shortcut_of(found, limits=None, **options):
    inference = Inference(backend := Echo(found, **options), Rules(limits or Limits()))
    target = inference.default_target(backend.model.ref, "", RequestContext(60))
    return inference, Shortcut.of(inference, target)


def bodies(shape, random):
    def nested(sizes):
        if not sizes:
            return random.choice(NUMBERS if random.random() < 0.1 else NUMBERS[:4])
        return (
            "["
            + random.choice([",", ", ", " ,\n"]).join(nested(sizes[1:]) for _ in range(sizes[0]))
            + "]"
        )

    for _ in range(1500):
        text = f'{{"instances": {nested([random.randint(1, 3), *shape[1:]])}}}'
        for _ in range(random.randint(0, 2)):
            at = random.randint(0, len(text))
            text = text[:at] + random.choice(DAMAGE) + text[at + random.randint(0, 1) :]
        yield text.encode()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (-1, 3), (-1, 2, 1), (-1, 1, 2)], ids=str)
def test_it_answers_as_the_long_way_does(dtype, shape):
    found, counts = signature(x=(dtype, shape)), Counter()
    inference, shortcut = shortcut_of(found)
    rows = PlainRows(found.inputs["x"])
    for body in bodies(shape, Random(0)):
        context = RequestContext(60)
        short = shortcut.answer_json(body, context)
        counts[short is None] += 1
        if short is not None:
            request = json_body.parse(whole := Body(body))
            long = loose_json.answer(
                inference, inference.backend.model.ref, request, whole, context
            )
            assert short == documents.to_json(inference, long, context), body
        if count := rows.count(body):  # it would be relayed, and TF Serving reads one value
            try:
                value, end = json.JSONDecoder().raw_decode(text := body.decode().strip())
            except ValueError:
                continue
            assert end == len(text) and np.shape(value["instances"]) == (count, *shape[1:]), body
    assert min(counts[True], counts[False]) > 300


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("width", [2, 5])
def test_it_answers_csv_as_the_long_way_does(dtype, width):
    found, counts, random = signature(x=(dtype, (-1, width))), Counter(), Random(0)
    inference, shortcut = shortcut_of(found)
    for _ in range(2000):
        cells = [random.choice(NUMBERS[: random.choice([4, 4, 4, 99])]) for _ in range(width)]
        text = ",".join(cells) + random.choice(["", "\n", "\r\n", "\n\n"])
        for _ in range(random.randint(0, 1)):
            at = random.randint(0, len(text))
            text = (
                text[:at] + random.choice([*DAMAGE, "\r", ";"]) + text[at + random.randint(0, 1) :]
            )
        short = shortcut.answer_csv(text.encode(), context := RequestContext(60))
        counts[short is None] += 1
        if short is not None:
            target = inference.default_target(inference.backend.model.ref, "", context)
            inputs = csv_reader.decode(Body(text.encode()), found)
            long = answers.predict(inference, target, inputs, context)
            assert json.loads(short) == json.loads(documents.to_json(inference, long, context)), (
                text
            )
    assert min(counts[True], counts[False]) > 300


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        ({"x": ("uint8", (-1, 3))}, {}),
        ({"x": ("float32", (2, 3))}, {}),
        ({"x": ("float32", (-1, -1))}, {}),
        ({"x": ("float32", None)}, {}),
        ({"x": ("float32", (-1, 3)), "z": ("float32", (-1, 3))}, {}),
        ({"x": ("float32", (-1, 3))}, {"stateful": frozenset({"serving_default"})}),
        ({"x": ("float32", (-1, 3))}, {"limits": Limits(json_depth=2)}),
        ({"x": ("float32", (-1, 3))}, {"limits": Limits(tensor_elements=2)}),
    ],
)
def test_other_signatures_have_none(inputs, options):
    assert shortcut_of(signature(**inputs), **options)[1] is None
