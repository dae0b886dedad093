"""One module for each asset in `engine.graph`, under the asset's name.

Each has `run`, which computes what is missing and returns how many pieces that were. It may have
`describe`, which gives what Dagster shows of one partition.
"""
