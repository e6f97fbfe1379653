"""Prints a pin for the lowest version of each dependency that pyproject.toml gives a bound."""

import sys
from pathlib import Path

from packaging.requirements import Requirement

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def lowest_versions():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"])
    return {each.name: bound.version for each in requirements for bound in each.specifier if bound.operator == ">="}


if __name__ == "__main__":
    print(*(f"{name}=={version}" for name, version in lowest_versions().items()))
