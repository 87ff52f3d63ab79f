import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def admits(requirements, name, version):
    return all(version in each.specifier for each in map(Requirement, requirements) if each.name == name)


def test_versions_that_break_are_not_admitted():
    project = PYPROJECT["project"]
    assert not any(admits(project["dependencies"], "highspy", version) for version in ("1.15.0", "1.15.1"))
    assert admits(project["dependencies"] + project["optional-dependencies"]["gpu"], "numpy", "2.5.0")


def test_ci_tries_the_newest_python_that_is_admitted():
    minor = int(re.search(r"^newest_python=3\.(\d+)", (ROOT / ".ci/run").read_text(), re.MULTILINE)[1])
    admitted = SpecifierSet(PYPROJECT["project"]["requires-python"])
    assert (f"3.{minor}" in admitted, f"3.{minor + 1}" in admitted) == (True, False)
