"""Setting a study folder up on first use, and checking its format."""

from clear_hpv_assets.errors import UserError
from clear_hpv_assets.store.files import read_json, write_json, write_text
from clear_hpv_assets.store.layout import Layout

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


def check_format(layout: Layout) -> None:
    stated = read_json(layout.results / "format.json", {}).get("format_version", FORMAT_VERSION)
    if stated != FORMAT_VERSION:
        raise UserError(
            f"{layout.results} has format version {stated}, and this CLEAR-HPV reads version "
            f"{FORMAT_VERSION}. Upgrade CLEAR-HPV."
        )


def set_up(layout: Layout) -> None:
    """Write what is missing, and leave what the user has changed."""
    check_format(layout)
    layout.cohorts.mkdir(parents=True, exist_ok=True)
    if not (layout.results / "format.json").exists():
        write_json(layout.results / "format.json", {"format_version": FORMAT_VERSION})
    for path, text in [
        (layout.dagster_home / "dagster.yaml", DAGSTER_SETTINGS),
        (layout.root / "workspace.yaml", WORKSPACE),
    ]:
        if not path.exists():
            write_text(path, text)
