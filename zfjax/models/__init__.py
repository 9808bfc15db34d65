"""Linen modules with named layers, and their pretrained weights."""
