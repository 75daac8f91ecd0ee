"""make fuzz: atheris on each parser that we wrote. Only a 4xx error may come out.

The HTTP loop must give well-formed replies, and the same ones wherever its bytes are cut.
Parquet and Arrow must never make pyarrow allocate much more than the limit on a body.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import atheris
import pyarrow as pa

with atheris.instrument_imports(include=["sagemaker_tfs"]):
    from sagemaker_tfs.formats import arrow, examples, npy, tfrecord
    from sagemaker_tfs.formats.arrow import ipc, parquet, reader  # noqa: F401
    from sagemaker_tfs.formats.csv import reader as csv_reader
    from sagemaker_tfs.formats.interface import Body, Inputs
    from sagemaker_tfs.formats.json import body as json_body
    from sagemaker_tfs.formats.json import document as json_document
    from sagemaker_tfs.formats.json import numbers as json_numbers
    from sagemaker_tfs.formats.json import tables as json_tables
    from sagemaker_tfs.formats.json import tfs as tfs_json
    from sagemaker_tfs.formats.v2 import body as v2_body
    from sagemaker_tfs.formats.v2 import tensors as v2_tensors
    from sagemaker_tfs.inference import plans, tfs_uri
    from sagemaker_tfs.transport import http_server  # noqa: F401

from benchmarks import report
from sagemaker_tfs.errors import InvalidInput, ServingError
from sagemaker_tfs.formats.options import NO_OPTIONS, ModelOptions, TableOptions
from sagemaker_tfs.settings import Limits
from sagemaker_tfs.tensors.signatures import Signature
from sagemaker_tfs.tensors.traits import Feature, Traits
from tests.support import http_wire, samples
from tests.support.arrow import written

LIMITS = Limits(tensor_elements=100_000)
MOST_ARROW_BYTES = 16 << 20  # with a limit of 1 MB on the body
SIGNATURES = [
    *(
        samples.signature(x=(dtype, None))
        for dtype in ("float32", "int8", "uint64", "bool", "string", "float16")
    ),
    samples.signature(x=("float32", (-1, 2, 2))),
    samples.signature(x=("float64", (-1, 2)), y=("string", (-1,))),
    samples.signature(x=("float32", (-1, -1)), y=("string", ())),
    samples.signature(x=("int64", (1, 2))),
    replace(
        samples.signature(x=("float32", (-1,)), x_1=("int64", (-1,))),
        traits=Traits(ragged_inputs={"x": ("x", "x_1")}),
    ),
    replace(
        samples.signature(examples=("string", (-1,))),
        traits=Traits(features={"x": Feature("int64", (2,)), "y": Feature("string", None, True)}),
    ),
]
TABLE = ModelOptions(table=TableOptions(("x_0", "x_1", "y"), ("y",), missing=0))


def fitted(decode: Callable[[Body, Signature], Inputs]) -> Callable[[bytes, Signature], None]:
    """Read a body with and without options, and plan its calls as /invocations would."""

    def run(data: bytes, signature: Signature) -> None:
        inputs = decode(
            Body(data, LIMITS, options=TABLE if len(data) % 2 else NO_OPTIONS), signature
        )
        plan = plans.make(inputs, signature)
        groups = None if plan.is_one_call else plan.groups(8)
        for part in [plan.values] if groups is None else map(plan.part, groups):
            plans.as_fed(part, signature)

    return run


def parse_table(body: Body, signature: Signature) -> Inputs:
    request = json_body.read(body)
    if not isinstance(request, tfs_json.JsonRequest):
        raise InvalidInput("another parser's body")
    return json_tables.decode(request, signature, body)


def parse_json(data: bytes, signature: Signature) -> None:
    value, several = json_document.read_records(data, LIMITS.json_depth)
    if v2_body.is_request(value):
        v2_tensors.decode(v2_body.from_document(value, memoryview(b"")), signature, LIMITS)
    elif not tfs_json.is_document(value):
        tfs_json.decode(
            {"instances": value if several else tfs_json.bare_rows(value)}, signature, LIMITS
        )
    elif "examples" in value:
        examples.from_json(value)
        examples.tasks_from_json(value)
    else:
        tfs_json.decode(value, signature, LIMITS)


def parse_v2(data: bytes, signature: Signature) -> None:
    length = max(data.find(b"\n"), 0)
    request = v2_body.parse(data.replace(b"\n", b"", 1) if length else data, length, LIMITS)
    if request.bare_tensor is not None:
        request.inputs = [v2_body.name_bare_tensor(request.bare_tensor, signature)]
    v2_body.encode(
        request,
        "m",
        1,
        {
            name: array
            for array in v2_tensors.decode(request, signature, LIMITS).values()
            for name in ["y", *dict(request.outputs)]
        },
    )


def v2_seed(datatype: str, binary: bytes) -> bytes:
    tensor = {
        "name": "x",
        "datatype": datatype,
        "shape": [1],
        "parameters": {"binary_data_size": len(binary)},
    }
    return (
        json.dumps({"id": "1", "inputs": [tensor], "outputs": [{"name": "y"}]}).encode()
        + b"\n"
        + binary
    )


def bounded(decode: Callable[[Body, Signature], Inputs]) -> Callable[[bytes, Signature], None]:
    def run(data: bytes, signature: Signature) -> None:
        try:
            decode(Body(data, replace(LIMITS, body_bytes=1 << 20)), signature)
        finally:
            if (peak := pa.default_memory_pool().max_memory()) > MOST_ARROW_BYTES:
                raise AssertionError(f"pyarrow allocated {peak:,} bytes for {len(data):,}")

    return run


def arrow_seeds(kind: str, *ways: dict[str, object]) -> list[bytes]:
    """Write each kind of column that inflates in its own way, in each of the given ways."""
    columns = [
        pa.array([1.5, None, 3.0]),
        pa.array(["ab", "abc", "ab"]),
        pa.array(["ab", "c", "ab"]).dictionary_encode(),
        pa.array([["a", "b"], [], None]),
        pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int64(), 2)),
    ]
    if kind != arrow.PARQUET:
        columns += [
            pa.array(["a" * 20, "b", None], pa.string_view()),
            pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]),
        ]
    tables = [pa.table({"x": column, "y": ["a", "b", "c"]}) for column in columns]
    return [written(table, kind, rows=2, **way) for table in tables for way in ways]


def converse(data: bytes, _: Signature) -> None:
    """The first four bytes say where the rest is cut."""
    http_wire.check_cuts_change_nothing(data[4:], accumulate(data[:4]))


PARSERS: dict[str, tuple[Callable[[bytes, Signature], object], list[bytes]]] = {
    "CSV": (
        fitted(csv_reader.decode),
        [b"1,2,3,4\n5,6,7,8\n", b'Title\r\nx_0;x_1;Y\r\n1,5;2;"a\nb"\r\n', b"sep=\t\n,a\ntrue"],
    ),
    "JSON": (
        parse_json,
        [
            b'{"instances": [[1, 2.5], [NaN, 4]], "signature_name": ""}',
            b'{"x": [1, 2], "y": {"b64": "aGk="}}\n{"x": [3, 4], "y": "\\u00e9\\""}',
            b'{"examples": [{"a": [1], "b": "c"}], "context": {}, "tasks": [{"method": "a"}]}',
            b'{"inputs": [{"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 2]}]}',
        ],
    ),
    "JSON tables": (
        fitted(parse_table),
        [
            b'[{"x": [1, 2], "y": "a"}, {"x": [null], "y": "b"}]',
            b'{"x": [[1, 2], [3, 4]], "y": ["a", "b"]}',
            b'{"columns": ["x_0", "x_1", "y"], "data": [[1, 2, "a"]]}',
            b'{"x": {"0": [1, 2]}, "y": {"0": "a"}}',
            b'{"instances": [[1, 2], [], [3]]}',
        ],
    ),
    "v2 binary": (parse_v2, [v2_seed("FP32", bytes(4)), v2_seed("BYTES", b"\1\0\0\0a")]),
    "TFRecord": (
        lambda data, _: examples.from_serialized(tfrecord.records(data)),
        [bytes.fromhex("000000000000000029039807d8ea82a2") * 2],
    ),
    "attributes": (
        lambda data, _: tfs_uri.parse(data.decode("latin-1")),
        [b"tfs-model-name=a,tfs-model-version=1,tfs-method=regress,tfs-image-scale=unit"],
    ),
    ".npy and .npz": (
        lambda data, signature: (npy.decode_npz if data[:1] == b"P" else npy.decode_npy)(
            Body(data, LIMITS), signature
        ),
        [samples.npy([[1.0, 2.0]]), samples.npy(["a"]), samples.npz(x=[1])],
    ),
    "Parquet": (
        bounded(arrow.decode_parquet),
        arrow_seeds(
            arrow.PARQUET,
            {},
            {"compression": "zstd", "data_page_version": "2.0"},
            {"use_dictionary": False, "column_encoding": {"y": "DELTA_BYTE_ARRAY"}},
        ),
    ),
    "Arrow IPC": (
        bounded(arrow.decode_ipc),
        [
            *arrow_seeds(arrow.STREAM, {}, {"compression": "zstd"}),
            *arrow_seeds(arrow.FILE, {}, {"compression": "lz4"}),
        ],
    ),
    "HTTP": (converse, [b"\5\20\20\20" + seed + http_wire.SEEDS[0] for seed in http_wire.SEEDS]),
}


def fuzz(name: str, seconds: int) -> None:
    parse, seeds = PARSERS[name]

    def one(data: bytes) -> None:
        """The first byte picks the signature, and whether the body is read as a long one."""
        choice = data[0] if data else 0
        json_document.LONG_BYTES = 8 if choice & 1 else 32_768
        json_numbers.PIECE_BYTES = csv_reader.PIECE_BYTES = 5 if choice & 1 else 32_768
        try:
            parse(data[1:], SIGNATURES[choice // 2 % len(SIGNATURES)])
        except ServingError as error:
            if not 400 <= error.status < 500:
                raise

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(
            bytes([choice]) + seed for seed in seeds for choice in range(2 * len(SIGNATURES))
        ):
            Path(corpus, str(number)).write_bytes(seed)
        options = [
            f"-max_total_time={seconds}",
            "-timeout=10",
            "-seed=1",
            "-artifact_prefix=build/",
        ]
        atheris.Setup([sys.argv[0], corpus, *options], one)
        atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--parser", choices=PARSERS, help="run only this one, in this process")
    arguments = parser.parse_args()
    Path("build").mkdir(exist_ok=True)
    if arguments.parser:
        fuzz(arguments.parser, arguments.seconds)
    rows = []
    for name in PARSERS:
        command = [
            sys.executable,
            "-m",
            "benchmarks.fuzz",
            f"--parser={name}",
            f"--seconds={arguments.seconds}",
        ]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if run.returncode:
            print(name, run.stdout[-3000:], run.stderr[-600:], sep="\n")
        inputs = max(map(int, re.findall(r"(?:#|Done )(\d+)", run.stderr)), default=0)
        rows.append((name, f"{inputs:,}", "**yes**" if run.returncode else "none"))
    header = ("Parser", f"Inputs in {arguments.seconds} s", "Anything but a result or a 4xx")
    report.publish("fuzz", report.table(header, rows))
    sys.exit(any(row[2] != "none" for row in rows))


if __name__ == "__main__":
    main()
