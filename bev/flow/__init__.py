"""Optical flow: FlowNet, and variational refinement."""

from bev.flow.model import FlowModel

__all__ = ["FlowModel"]
