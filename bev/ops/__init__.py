"""Tensor operations with their own gradients."""
