"""The walk-through in docs/images.md runs as written, and prints what the page shows."""

import re

from tests.support.servers import ROOT
from tests.test_docs import check

PAGE = (ROOT / "docs/images.md").read_text()


def test_the_walk_through(serve, tmp_path):
    section = PAGE.partition("## Walk-through")[2].partition("\n## ")[0]
    (options,) = re.findall(r"^```toml\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    (start, _), *requests = re.findall(r"^\$ (.*)\n([^$`]*)", section, re.MULTILINE)
    model_dir = ROOT / start.removeprefix("sagemaker-tfs serve ")
    assert (model_dir / "colors/serving.toml").read_text() == options
    assert requests
    server = serve(model_dir)
    for command, shown in requests:
        check(("sh", command, shown), tmp_path, server)
