import cv2
import numpy as np

from bev.io.pictures import video_writer
from bev.io.video import Video

ORANGE = np.full((32, 48, 3), (230, 120, 20), np.uint8)


def test_a_video_is_written_and_read_as_rgb(tmp_path):
    path = tmp_path / "orange.mp4"
    with video_writer(path, 10) as append:
        append(ORANGE)
    _, bgr = cv2.VideoCapture(str(path)).read()
    np.testing.assert_allclose(bgr[..., ::-1], ORANGE.astype(int), atol=10)
    np.testing.assert_allclose(Video(path).read(0), ORANGE.astype(int), atol=10)
