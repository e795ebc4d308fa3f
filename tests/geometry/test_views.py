import cv2
import numpy as np

from bev.geometry.stock_rigs import nuscenes_rig
from bev.geometry.views import Resampler, original_crop


def test_a_cubic_crop_is_its_plain_warp(monkeypatch):
    camera = nuscenes_rig()["CAM_FRONT"]
    resample = Resampler(camera, original_crop(camera, (352, 128)).camera, 4, "cubic")
    image = cv2.blur(np.random.default_rng(0).integers(0, 256, (225, 400, 3), np.uint8), (3, 3))
    plain = cv2.remap(image, resample.source_pixels(), None, cv2.INTER_CUBIC)
    monkeypatch.delattr(cv2, "warpPerspective")
    assert np.abs(resample(image).astype(int) - plain)[:, 2:-2].max() <= 2
