"""Exporting FlowNet. The pyramid and the refinement stay outside the graph."""

from pathlib import Path

from bev.arrays import Size
from bev.export.checks import Exported
from bev.flow.checkpoints import open_flownet
from bev.twoview.export import export_pair, require_exportable
from bev.twoview.torch_engine import TorchPairEngine


def export_flow(weights: str | Path, out: Path, size: Size) -> Exported:
    """Write an .onnx file or an .ncnn folder, for images up to `size`."""
    require_exportable(out, size)
    return export_pair(TorchPairEngine(*open_flownet(weights), "cpu"), out, size)
