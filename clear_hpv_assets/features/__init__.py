"""Encoders, embedding, and other tools' feature files."""
