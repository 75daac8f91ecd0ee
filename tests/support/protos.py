"""Compile the .proto files: python -m tests.support.protos OUTPUT_DIR."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def compile_protos(output):
    sources = sorted(p.relative_to(ROOT) for p in ROOT.glob("sagemaker_tfs/protos/*.proto"))
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
        command += [f"--descriptor_set_out={output / 'descriptors.binpb'}", f"--pyi_out={scratch}"]
        subprocess.run([*command, *sources], cwd=ROOT, check=True)
        for stub in Path(scratch).rglob("*_pb2.pyi"):
            text = re.sub(r"(protos import \w+)_pb2 as", r"\1 as", stub.read_text())
            (output / stub.name.replace("_pb2", "")).write_text(text)


if __name__ == "__main__":
    compile_protos(Path(sys.argv[1]).resolve())
