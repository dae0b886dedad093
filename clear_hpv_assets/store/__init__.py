"""The results folder: table schemas, paths, fingerprints, atomic writes and SQL views."""
