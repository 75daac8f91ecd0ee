"""A long CSV, which pyarrow reads in pieces, gets just what the csv module alone would give it."""

import random
import subprocess
import sys

import pytest

from sagemaker_tfs.errors import BadRecord, InvalidInput
from sagemaker_tfs.formats.csv import bulk, reader
from sagemaker_tfs.formats.interface import Body
from sagemaker_tfs.formats.options import ModelOptions, TableOptions
from tests.support.samples import signature

# The long one lies just above the midpoint of two float32 values, and float64 rounds it onto that.
FLOATS = (
    "1.5 -0 1e-3 .5 5. +2 1E+2 007 1e999 1e-999 3.5e38 1.00000005960464477539062500001 1.003906251"
)
USUAL = {
    "float": FLOATS.split(),
    "int": ["0", "7", "007", "127", "-0"],
    "bool": ["true", "False", "1", "0"],
    "string": [
        "Oslo",
        "007",
        "2024-01-05",
        "NA",
        "",
        "é語",
        '"a,;\t|b"',
        '"a ""b"" c"',
        '"a\r\n\nb"',
    ],
}
ODD = [
    *["NaN", "nan", "-nan", "inf", "-Infinity", "nan(1)", "NA", "null", "#N/A", "TRUE", "yes", "٣"],
    *["7.0", "7.5", "1e3", "+7", "-1", "0x10", "1_0", "1.234", "2,5", "1,234", "-", ".", "e", "1e"],
    *["1-2", "256", str(2**63 - 1), str(2**63), str(2**64 - 1)],
    *["", " ", "\t", " 1 ", "1\t", "\xa01", '""', '"1"', '" 1"', '"a "', ' "a"', '"a" ', '"a"b'],
    *['5" nail', '"open', "\ufeff1", "a\0b", "\udce9", "0" * 5000 + "1", "a\rb", "a\\"],
]
TYPES = ["float32", "float64", "float16", "bfloat16", "int64", "uint64", "uint8", "bool", "string"]


def table(chance):
    """Only one cell or line is odd, since it is not defined which of two faults is reported."""
    types = chance.choices(TYPES, k=chance.choice([1, 2, 4]))
    model = signature(**{f"in{chr(97 + i)}": (name, (-1,)) for i, name in enumerate(types)})
    names, kinds = list(model.inputs), [spec.dtype.kind for spec in model.inputs.values()]
    keep = ("id",) if chance.random() < 0.5 else ()
    names, kinds = names + list(keep), kinds + ["string" for _ in keep]
    separator, end = chance.choice(",;\t|"), chance.choice(["\n", "\r\n", "\r"])
    rows = [[chance.choice(USUAL[kind]) for kind in kinds] for _ in range(12)]
    if separator == ";" and len(names) > 1 and chance.random() < 0.5:
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    row = chance.choice(rows)
    if chance.random() < 0.8:
        row[chance.randrange(len(row))] = chance.choice(ODD)
    else:
        row[:] = chance.choice([[], [" "], [*row, ""], [*row, "1"], row[1:], ["" for _ in row]])
    gap = chance.choice([separator, separator, f"{separator} "])
    text = end.join(map(gap.join, [names, *rows])) + chance.choice(["", end])
    options = ModelOptions(table=TableOptions(keep=keep, missing=chance.choice([None, -1])))
    return Body(text.encode(errors="surrogateescape"), options=options), model


def outcome(body, model):
    try:
        inputs = reader.decode(body, model)
    except InvalidInput as error:
        return str(error)
    arrays = {**inputs.arrays, **{name: kept.values for name, kept in inputs.kept.items()}}
    return {
        name: (
            array.dtype,
            array.shape,
            array.tolist() if array.dtype == object else array.tobytes(),
        )
        for name, array in arrays.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_pyarrow_reads_as_the_csv_module_does(monkeypatch, seed):
    chance, read, converted = random.Random(seed), bulk.convert, []
    monkeypatch.setattr(bulk, "convert", lambda *given: converted.append(1) or read(*given))
    for _ in range(400):
        body, model = table(chance)
        expected = outcome(body, model)
        with monkeypatch.context() as patch:
            patch.setattr(reader, "_BULK_BYTES", 0)
            patch.setattr(reader, "_BULK_PIECE_BYTES", chance.choice([30, 100, 10_000]))
            assert outcome(body, model) == expected, body.data
    assert len(converted) > 200


def test_a_fault_far_into_a_long_body_is_named():
    text = b"city,point_1,point_0\n" + b'"a,\nb",2,1\n' * 40_000
    model = signature(city=("string", (-1,)), point=("int32", (-1, 2)))
    assert reader.decode(Body(text), model).arrays["point"].tolist() == [[1, 2]] * 40_000
    with pytest.raises(BadRecord, match="line 80002, column 3"):
        reader.decode(Body(text + b"c,2,old"), model)


def test_only_a_long_body_loads_pyarrow_and_none_loads_pandas():
    program = """
import sys
from sagemaker_tfs.formats import table
from sagemaker_tfs.formats.interface import Body
from tests.support.samples import signature

model = signature(a=("int32", (-1,)), b=("string", (-1,)))
for rows in (10, 50_000):
    table.for_request("text/csv")[0].decode(Body(b"a,b\\n" + b"1, x\\n" * rows), model)
    print("pyarrow" in sys.modules, "pandas" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert result.stdout.split() == [b"False", b"False", b"True", b"False"], result.stderr
