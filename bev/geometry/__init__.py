"""Cameras, rigs, grids and poses."""
