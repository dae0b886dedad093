"""Metrics, intervals, survival and confounding."""
