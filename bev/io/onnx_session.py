"""Opening an ONNX file with onnxruntime."""

from pathlib import Path

import cv2
import onnxruntime

from bev.errors import InputError


def open_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    """On the CPU, with as many threads as OpenCV has."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # it warns that the tables, being inputs, cannot be folded
    options.intra_op_num_threads = max(cv2.getNumThreads(), 1)
    # Between runs, the cores are wanted for decoding the next images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no other base
        raise InputError(f"not an ONNX file, or a truncated one ({str(error)[-80:]})") from None
