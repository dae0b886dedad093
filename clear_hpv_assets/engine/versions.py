"""The versions of the software that computed a cohort's results."""

import platform
from importlib.metadata import version
from pathlib import Path

from clear_hpv_assets.store.files import read_json, write_json

_FILE = "versions.json"
_LIBRARIES = (
    *("clear-hpv", "torch", "timm", "scikit-learn", "scipy", "statsmodels"),
    *("openslide-python", "dagster", "duckdb"),
)


def record_versions(folder: Path) -> None:
    versions = {library: version(library) for library in _LIBRARIES}
    write_json(folder / _FILE, versions | {"python": platform.python_version()})


def recorded_versions(folder: Path) -> dict[str, str]:
    return dict(read_json(folder / _FILE, {}))
