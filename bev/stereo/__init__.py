"""Two cameras side by side: calibration, rectification, disparity and ranging."""

from bev.stereo.disparity import Disparity, StereoModel
from bev.stereo.pair import StereoPair
from bev.stereo.ranging.targets import Target, find_targets

__all__ = ["Disparity", "StereoModel", "StereoPair", "Target", "find_targets"]
