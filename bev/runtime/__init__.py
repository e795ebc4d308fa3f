"""Configs, weights files, and running a model on images."""
