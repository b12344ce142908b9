"""Prints what the control plane needs: the project's dependencies, less the gigabytes that only workers use."""

import tomllib
from pathlib import Path

WORKERS_ONLY = ("huggingface", "scikit", "scipy", "timm", "torch", "transformers")

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["cluster"] + extras["s3"]:
    if not requirement.startswith(WORKERS_ONLY):
        print(requirement)
