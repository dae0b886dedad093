"""Attention MIL backbones, their training, and whole-slide inference."""
