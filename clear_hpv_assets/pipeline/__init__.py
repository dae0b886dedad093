"""The steps of a run. Each reads the store, calls the science and writes the store."""
