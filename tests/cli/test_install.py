"""The product as pip installs it, away from the checkout. Its dependencies are this environment's."""

import json
import subprocess
import sys
from pathlib import Path

from support.driving import environment

CHECKOUT = Path(__file__).parents[2]


def test_the_wheel_runs_the_demo_beside_a_users_own_models_py(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, CHECKOUT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel], check=True)
    packages = {path.name for path in site.iterdir() if (path / "__init__.py").exists()}
    assert packages == {"redloop", "redloop_workers", "redloop_models", "redloop_migrations"}

    (tmp_path / "models.py").write_text("raise SystemExit('the wrong models')")
    variables = environment(tmp_path / "home") | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    demo = [site / "bin/redloop", "demo", "--rounds", "5", "--out", "out"]
    subprocess.run(demo, env=variables, cwd=tmp_path, check=True, timeout=600)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["queries"], summary["images"]) == (5, 100)
    assert summary["fooled"] > 0
    assert abs(summary["score"] - summary["remote_score"]) < 1e-6
