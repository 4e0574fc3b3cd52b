"""Tensor functions that the layers and models are built from."""
