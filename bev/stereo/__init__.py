"""Two cameras side by side: calibration, rectification and ranging."""

from bev.stereo.pair import StereoPair
from bev.stereo.ranging import Target, find_targets

__all__ = ["StereoPair", "Target", "find_targets"]
