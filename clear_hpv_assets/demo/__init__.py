"""Synthetic slides with planted tissue, for the demo and for tests."""
