"""Concept discovery, alignment across folds, fractions and classifiers."""
