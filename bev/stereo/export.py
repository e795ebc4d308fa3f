"""Exporting the disparity network."""

from pathlib import Path

from bev.arrays import Size
from bev.export.checks import Exported
from bev.stereo.checkpoints import open_disparity_net
from bev.stereo.disparity import LEVEL_PIXELS, search_range
from bev.twoview.export import export_pair, require_exportable
from bev.twoview.torch_engine import TorchPairEngine


def export_stereo(
    weights: str | Path, out: Path, size: Size, max_disparity: int | None = None
) -> Exported:
    """Write an .onnx file or an .ncnn folder, for images up to `size` and one search range."""
    require_exportable(out, size)
    engine = TorchPairEngine(*open_disparity_net(weights), "cpu")
    searched = search_range(size, max_disparity)
    entries = {"max_disparity": str(searched - LEVEL_PIXELS)}
    return export_pair(engine, out, size, (searched,), entries, rectified=True)
