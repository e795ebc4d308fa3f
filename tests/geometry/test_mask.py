import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

from bev.errors import InputError
from bev.geometry.camera import Camera, intrinsic_matrix, pixel_grid
from bev.geometry.poses import mounted, planar_pose
from bev.geometry.rig import Rig
from bev.geometry.stock_rigs import ring_rig

CAMERA = Camera((64, 48), intrinsic_matrix(50, 50, 31.5, 23.5), mounted((1, 0, 1.5), 0))
BODY = np.zeros((48, 64), bool)
BODY[36:, :40] = True
LEVELS = BODY * np.uint8(255)


def rig_file(folder, mask):
    path = folder / "rig.yaml"
    Rig({"front": CAMERA}).save(path)
    path.write_text(path.read_text() + f"    mask: {mask}\n")
    return path


def test_a_mask_counts_in_equality_and_cannot_change():
    body = BODY.copy()
    masked = CAMERA.with_mask(body)
    body[:] = False
    same = pickle.loads(pickle.dumps(CAMERA.with_mask(BODY)))
    assert masked == same and hash(masked) == hash(same)
    assert masked != CAMERA and masked != CAMERA.with_mask(BODY[::-1])
    assert masked.unmasked == CAMERA
    with pytest.raises(ValueError, match="read-only"):
        masked.mask.hidden[0, 0] = True
    with pytest.raises(InputError, match="size"):
        CAMERA.with_mask(BODY.T)
    with pytest.raises(InputError, match="bool"):
        CAMERA.with_mask(LEVELS)


def test_the_same_rays_stay_hidden_whatever_is_done_to_the_camera():
    masked = CAMERA.with_mask(BODY)
    rays = CAMERA.rays(pixel_grid(CAMERA.size, 4))
    seen = ~BODY[1::4, 1::4]
    mirror = intrinsic_matrix(-1, 1, 70, 3)
    for camera in (
        masked,
        masked.resized((160, 120)),
        masked.resized((32, 24)),
        masked.warped(mirror, (80, 60)),
    ):
        assert (camera.project_rays(rays)[1] == seen).all()
    assert masked.moved(planar_pose(1, 2, 3)).mask == masked.mask


@pytest.mark.parametrize(
    "picture",
    [
        Image.fromarray(LEVELS),
        Image.fromarray(BODY),
        Image.fromarray(BODY.astype(np.uint8)),
        Image.fromarray(LEVELS.astype(np.uint16) * 257),
        Image.fromarray(LEVELS).convert("RGB").convert("P"),
        Image.fromarray(LEVELS[..., None] * np.uint8([1, 0, 0])),
        Image.fromarray(np.dstack([np.full((48, 64, 3), 255, np.uint8), LEVELS])),
        Image.fromarray(LEVELS[::2, ::2]),
    ],
    ids=["grey", "1 bit", "0 and 1", "16 bits", "palette", "red", "transparent", "half size"],
)
def test_a_picture_beside_the_rig_file_as_programs_save_it(tmp_path, picture):
    picture.save(tmp_path / "body.png")
    rig = Rig.load(rig_file(tmp_path, "body.png"))
    assert (rig["front"].mask.hidden == BODY).all()
    assert rig.mask_files == [tmp_path / "body.png"]


def test_a_saved_rig_needs_no_other_file(tmp_path):
    specks = np.random.default_rng(0).random(BODY.shape) < 0.2
    Rig({"front": CAMERA.with_mask(specks)}).save(tmp_path / "rig.yaml")
    assert [path.name for path in tmp_path.iterdir()] == ["rig.yaml"]
    assert (Rig.load(tmp_path / "rig.yaml")["front"].mask.hidden == specks).all()
    assert all("mask" not in entry for entry in ring_rig().to_document()["cameras"].values())


def test_polygons_add_up_and_stay_polygons(tmp_path):
    polygons = "[[[0, 36], [30, 36], [30, 60], [0, 60]], [[20, 36], [39, 36], [39, 47], [20, 47]]]"
    rig = Rig.load(rig_file(tmp_path, polygons))
    assert (rig["front"].mask.hidden == BODY).all()
    rig.save(tmp_path / "again.yaml")
    assert "[39.0, 47.0]" in (tmp_path / "again.yaml").read_text()
    assert Rig.load(tmp_path / "again.yaml")["front"].mask == rig["front"].mask


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ("absent.png", "absent.png.*missing"),
        ("inverted.png", "looks inverted"),
        ("turned.png", "48 x 64"),
        ("photograph.png", "neither black nor white"),
        ("black-on-nothing.png", "transparent"),
        ("[[0, 36], [30, 36], [30, 47]]", "list of polygons"),
        ("[[[0, 36], [30, 36]]]", "three or more"),
        ("[[[0, 36], [30, 36], [nan, 47]]]", "three or more"),
        ("[[[0, 0.8], [1, 0.8], [1, 1], [0, 1]]]", "in pixels of 64 x 48"),
        ("data:image/png;base64,AAAA", "camera's size"),
    ],
)
def test_a_doubtful_mask_is_refused(tmp_path, mask, message):
    pictures = {
        "inverted": ~LEVELS,
        "turned": LEVELS.T,
        "photograph": np.random.default_rng(0).integers(0, 256, BODY.shape, np.uint8),
        "black-on-nothing": np.dstack([np.zeros((48, 64, 3), np.uint8), LEVELS]),
    }
    for name, picture in pictures.items():
        cv2.imwrite(str(tmp_path / f"{name}.png"), picture)
    with pytest.raises(InputError, match=f"rig.yaml: camera 'front': mask: .*{message}"):
        Rig.load(rig_file(tmp_path, mask))


def test_a_rig_out_of_a_weights_file_reads_no_file(tmp_path):
    cv2.imwrite(str(tmp_path / "body.png"), LEVELS)
    document = Rig({"front": CAMERA}).to_document()
    document["cameras"]["front"]["mask"] = str(tmp_path / "body.png")
    with pytest.raises(InputError, match="beside a rig file"):
        Rig.from_document(document)
