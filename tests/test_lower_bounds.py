"""`make test-lowest` proves the lower bounds only if it installs exactly those."""

import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support.servers import ROOT


def versions(lines, operator):
    found = {}
    for requirement in map(Requirement, lines):
        found.setdefault(canonicalize_name(requirement.name), set()).update(
            Version(clause.version)
            for clause in requirement.specifier
            if clause.operator == operator
        )
    return found


def test_the_lowest_pins_are_the_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]  # the others take their version from TensorFlow's
    bounds = versions(
        project["dependencies"] + extras["arrow"] + extras["embedded"] + extras["otel"], ">="
    )
    pins = versions((ROOT / "requirements/lowest.txt").read_text().splitlines(), "==")
    assert {name: pins.get(name) for name in bounds} == bounds, (
        "run `make lock`; a bound that still differs cannot be installed, so raise it to its pin"
    )


def test_lock_files_hold_versions_and_no_addresses():
    for path in ROOT.glob("requirements/*.txt"):
        for pin in map(Requirement, path.read_text().splitlines()):
            assert not pin.url and [clause.operator for clause in pin.specifier] == ["=="], path
