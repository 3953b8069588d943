"""Print what building the package and running the demo need, one requirement a line."""

import tomllib
from pathlib import Path

config = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = config["project"]
print(*config["build-system"]["requires"], "ninja", sep="\n")
print(*project["dependencies"], *project["optional-dependencies"]["hub"], sep="\n")
