"""The quick case of JSON gives what the general reader gives, errors included."""

from collections import Counter
from random import Random

import pytest

from sagemaker_tfs.errors import ServingError
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.json import body as json_body
from sagemaker_tfs.formats.json import plain_rows
from sagemaker_tfs.settings import Limits
from tests.support.samples import signature

NUMBERS = ["0", "5", "7", "-3", "-0", "2147483648", "9007199254740993", "1" * 25, "0.1", "1e39"]
DAMAGE = ["", " ", "\n", "1", "e", "-", ".", ",", "[", "]", "[]", "true", "null", '"', "}", "NaN"]


def bodies(shape, random):
    def nested(sizes):
        if not sizes:
            return random.choice(NUMBERS if random.random() < 0.1 else NUMBERS[:4])
        separator = random.choice([",", ", ", " ,\n"])
        return "[" + separator.join(nested(sizes[1:]) for _ in range(sizes[0])) + "]"

    for _ in range(600):
        text = f'{{"instances": {nested([random.randint(1, 3), *shape[1:]])}}}'
        for _ in range(random.randint(0, 2)):
            at = random.randint(0, len(text))
            text = text[:at] + random.choice(DAMAGE) + text[at + random.randint(0, 1) :]
        yield text.encode()


def outcome(data, found, limits):
    try:
        json_body.parse(body := Body(data, limits))
        inputs = json_body.decode(body, found)
    except ServingError as error:
        return type(error), str(error)
    arrays = {n: (a.shape, a.dtype, a.tobytes()) for n, a in inputs.arrays.items() if a.ndim > 1}
    return inputs.form, arrays, repr(inputs.arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int32", "int64"])
@pytest.mark.parametrize("shape", [(-1, 1), (-1, 3), (-1, 2, 1)], ids=str)
@pytest.mark.parametrize("limits", [Limits(), Limits(json_depth=3, tensor_elements=6)])
def test_it_reads_as_the_general_reader_does(monkeypatch, dtype, shape, limits):
    found, every = signature(x=(dtype, shape)), list(bodies(shape, Random(0)))
    quick = [outcome(data, found, limits) for data in every]
    monkeypatch.setattr(plain_rows, "may_be", lambda _: False)
    for data, got in zip(every, quick, strict=True):
        assert got == outcome(data, found, limits), data


def test_it_takes_the_usual_bodies():
    spec = signature(x=("float32", (-1, 3))).inputs["x"]
    taken = Counter(
        plain_rows.may_be(data) and plain_rows.read(data, spec, Limits()) is not None
        for data in bodies(spec.shape, Random(0))
    )
    assert min(taken[True], taken[False]) > 150
