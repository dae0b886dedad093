"""Dagster's view of the pipeline: assets, checks, jobs, the sensor and the schedule."""
