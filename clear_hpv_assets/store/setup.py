"""Setting a study folder up on first use, and checking its format."""

import os
import re

from clear_hpv_assets.errors import UserError, printable, read_only
from clear_hpv_assets.store.database import refresh_database
from clear_hpv_assets.store.files import read_json, write_json, write_text
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.registry import follow_move

FORMAT_VERSION = 1

DAGSTER_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
# One run already fills the machine.
concurrency:
  runs:
    max_concurrent_runs: 1
# Capturing stdout would break the command line's progress bars. Messages go to the event log.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
retention:
  sensor:
    purge_after_days:
      skipped: 1
"""
WORKSPACE = """\
load_from:
  - python_module:
      module_name: clear_hpv_assets.definitions
      location_name: clear_hpv
"""


def open_study(layout: Layout) -> None:
    """Check the format, and bring along what a move or a removed cohort file left behind."""
    # Set before MLflow and Dagster load, here and in every process that this one starts.
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = os.environ["DAGSTER_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    # Give up on a server that is down in seconds, not minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    if printable(layout.root) != str(layout.root):
        raise UserError(f"The name of {printable(layout.root)} is not UTF-8. Rename the folder.")
    stated = read_json(layout.results / "format.json", {}).get("format_version", FORMAT_VERSION)
    if stated != FORMAT_VERSION:
        raise UserError(
            f"{layout.results} has format version {stated}, and this CLEAR-HPV reads version "
            f"{FORMAT_VERSION}. Upgrade CLEAR-HPV."
        )
    if layout.states.exists() and os.access(layout.results, os.W_OK):
        follow_move(layout)
        refresh_database(layout)


def refuse_read_only(layout: Layout) -> None:
    for folder in (layout.root, layout.results, layout.dagster_home):
        if folder.exists() and not os.access(folder, os.W_OK):
            raise read_only(folder)


def set_up(layout: Layout) -> None:
    """Write what is missing, and leave what the user has changed."""
    refuse_read_only(layout)
    # Dagster puts the path into its database's address as it is.
    if sign := re.search(r"\?|%[0-9A-Fa-f]{2}", str(layout.root)):
        raise UserError(f"Dagster cannot work in {layout.root}, for its {sign[0]!r}. Rename it.")
    layout.cohorts.mkdir(parents=True, exist_ok=True)
    if read_json(layout.results / "format.json") is None:
        write_json(layout.results / "format.json", {"format_version": FORMAT_VERSION})
    for path, text in [
        (layout.dagster_home / "dagster.yaml", DAGSTER_SETTINGS),
        (layout.workspace, WORKSPACE),
    ]:
        if not path.exists():
            write_text(path, text)
