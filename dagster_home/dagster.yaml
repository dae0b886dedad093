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
