"""Depth, motion and intrinsics from the video of an unknown camera."""
