"""The demo, from the built wheel and in an empty folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clear_hpv_assets import Study
from tests.studies import values

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def test_the_wheel_runs_the_demo(tmp_path):
    source, installed, study = (tmp_path / name for name in ("source", "installed", "study"))
    shutil.copytree(ROOT / "clear_hpv_assets", source / "clear_hpv_assets")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", source], check=True)
    (wheel,) = (source / "dist").iterdir()
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", installed, wheel]
    subprocess.run(pip, check=True)

    study.mkdir()
    there = {"cwd": study, "env": os.environ | {"PYTHONPATH": str(installed), "BROWSER": "true"}}

    def output(*command):
        return subprocess.run(command, check=True, capture_output=True, text=True, **there)

    where = output(sys.executable, "-c", "import clear_hpv_assets as c; print(c.__file__)")
    assert where.stdout.startswith(str(installed))
    demo = output(installed / "bin/clear-hpv", "demo")
    assert "synthetic" in demo.stderr
    assert "Warning" not in demo.stderr
    assert Path(output(installed / "bin/clear-hpv", "report").stdout.strip()).is_file()
    aucs = "SELECT auc_mean FROM summary WHERE method = 'backbone' AND target = 'label'"
    assert [auc >= 0.9 for auc in values(Study(study), aucs)] == [True] * 4
