"""Whole-slide images and labels in, predictions explained by tissue concepts out."""
