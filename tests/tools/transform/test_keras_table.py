"""A small run of `python -m benchmarks.transform`."""

from tests.support import tables
from tests.support.servers import run_command


def test_a_table_comes_back_joined_and_equal_to_keras(tmp_path):
    model = tables.export_model(tmp_path / "model")
    tables.write_rows(tmp_path / "in.csv", 5000)
    options = ("-o", "out.csv", "--piece-mb", 0.01)
    result = run_command("transform", "model", "in.csv", *options, cwd=tmp_path)
    assert result.stdout.startswith("wrote out.csv: 5,000 records") and not result.stderr
    tables.check(model, tmp_path / "in.csv", tmp_path / "out.csv")
