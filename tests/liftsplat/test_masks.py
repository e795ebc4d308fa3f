from dataclasses import replace

import numpy as np
import pytest

import bev
from bev.geometry.camera import pixel_grid
from bev.geometry.rig import Rig
from bev.geometry.stock_rigs import fisheye_rig, ring_rig
from bev.liftsplat.config import load_config
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.network import LIFT
from bev.liftsplat.samples import Samples
from bev.liftsplat.virtual_cameras import view_images, virtual_cameras
from bev.planning.planner import Planner
from bev.structures.frame import IGNORED
from tests.bodies import bonnet, flank, painted

RING = ring_rig()
FRONT = RING["CAM_FRONT"]
BODIES = {"CAM_FRONT": bonnet(FRONT), "CAM_BACK_LEFT": flank(RING["CAM_BACK_LEFT"])}
MASKED = Rig({**RING, **{name: RING[name].with_mask(body) for name, body in BODIES.items()}})


def with_bodies(images, colour):
    return {**images, **{name: painted(images[name], BODIES[name], colour) for name in BODIES}}


def ground_mask(camera, near, far):
    """Hides the ground from `near` to `far` metres ahead of the camera."""
    rays = camera.rays(pixel_grid(camera.size))
    ahead = camera.position[2] * rays[..., 0] / np.maximum(-rays[..., 2], 1e-9)
    return (ahead > near) & (ahead < far)


def at(layer, grid, x, y=0.0):
    return layer.ravel()[grid.cells(np.array([x, y, 0.0]))]


def test_what_a_mask_hides_changes_nothing_of_the_map(sim, sighting):
    red, white = (with_bodies(sighting[0].images, each) for each in ((170, 30, 40), (250,) * 3))
    assert np.abs(sim.predict(red, RING).probs - sim.predict(white, RING).probs).max() > 0.1
    result = sim.predict(red, MASKED)
    assert result.cameras == tuple(RING)
    assert (result.probs == sim.predict(white, MASKED).probs).all()


@pytest.mark.parametrize("preset", ["fast", "lss"])
@pytest.mark.parametrize("camera", [ring_rig((1601, 899))["CAM_FRONT"], fisheye_rig()["left"]])
def test_no_masked_pixel_reaches_a_view_or_a_frustum(preset, camera):
    body = bonnet(camera, 0.6)
    metadata = ModelMetadata(load_config(preset), Rig({"a": camera}), "")
    plain = virtual_cameras(Rig({"a": camera}), metadata)
    masked = virtual_cameras(Rig({"a": camera.with_mask(body)}), metadata)
    assert [each.view for each in masked] == [each.view for each in plain]

    image = np.dstack([body, ~body, ~body]) * np.uint8(255)
    before = view_images(plain, {"a": image})
    after = view_images(masked, {"a": image})
    assert before[..., 0].any() and not after[..., 0].any()
    assert after[..., 1].sum() > 0.9 * before[..., 1].sum()
    for virtual, unmasked in zip(masked, plain, strict=True):
        pixels, imaged = camera.project_rays(unmasked.rays)
        columns, rows = np.round(pixels[imaged]).astype(int).T
        assert (np.isnan(virtual.rays[imaged][:, 0]) == body[rows, columns]).all()


def test_masked_pixels_teach_nothing(sighting):
    frame, annotations = sighting

    class Painted(bev.Dataset):
        def __init__(self, colour):
            self.images = with_bodies(frame.images, colour)

        def __len__(self):
            return 1

        def frame(self, index):
            return replace(frame, images=self.images, rig=MASKED)

        def annotations(self, index):
            return annotations

    metadata = ModelMetadata(load_config("fast", ["augment.drop_cameras=0"]), MASKED, "")
    red, white = (
        Samples(Painted(colour), np.arange(1), metadata).draw(0, np.random.default_rng(1))
        for colour in ((170, 30, 40), (250,) * 3)
    )
    assert (red.images == white.images).all()
    front = list(MASKED).index("CAM_FRONT")
    middle = red.ray_features.shape[2] // 2
    assert (red.targets[LIFT]["classes"][front, -2, middle] == IGNORED).all()
    assert np.isnan(red.targets[LIFT]["depths"][front, -2, middle])
    cells = red.table.cells.reshape(*red.ray_features.shape[:3], -1)
    assert (cells[front, -2, middle] == metadata.config.grid.count).all()


@pytest.mark.parametrize(
    ("near", "far", "unseen_at", "is_clear"),
    [(0, 7, None, True), (0, 13, None, True), (4.5, 13, None, True), (0, 30, 13, False),
     (12, 50, 20, True)],
    ids=["short bonnet", "long bonnet", "bull bar", "load", "bar across the far road"],
)  # fmt: skip
def test_hidden_ground_is_not_seen_and_a_bonnet_stops_no_car(
    sim, sighting, near, far, unseen_at, is_clear
):
    rig = Rig({"CAM_FRONT": FRONT.with_mask(ground_mask(FRONT, near, far))})
    result = sim.predict({"CAM_FRONT": sighting[0].images["CAM_FRONT"]}, rig)
    assert at(result.seen, sim.grid, 35)
    if unseen_at:
        assert not at(result.seen | result.blind, sim.grid, unseen_at)
    if far == 13:
        assert at(result.blind, sim.grid, 7)
    empty_road = {"vehicle": np.zeros(sim.grid.shape), "seen": result.seen, "blind": result.blind}
    assert Planner().plan(empty_road, speed=3).clear == is_clear


def test_ground_that_another_camera_covers_stays_seen(sim):
    barred = FRONT.with_mask(ground_mask(FRONT, 12, 50))
    alone = sim.place(Rig({"a": FRONT}), ["a"]).coverage
    both = sim.place(Rig({"a": FRONT, "b": barred}), ["a", "b"]).coverage
    assert both.seen[alone.seen].all()


def test_weights_and_exports_hold_their_masks(sim):
    entries = replace(sim.metadata, rig=MASKED, exported_for=MASKED.subset(BODIES)).entries()
    stored = ModelMetadata.from_entries(entries)
    for name, body in BODIES.items():
        assert (stored.rig[name].mask.hidden == body).all()
        assert (stored.default_rig[name].mask.hidden == body).all()


def test_the_ncnn_script_obeys_masks(sim, sighting, tmp_path):
    ncnn_example = pytest.importorskip("tools.ncnn_example", reason="needs the `ncnn` extra")
    rig = MASKED.subset(BODIES)
    images = {name: with_bodies(sighting[0].images, (250,) * 3)[name] for name in rig}
    path = tmp_path / "masked.ncnn"
    bev.export_model("sim", path, rig)
    np.savez(tmp_path / "map.npz", **ncnn_example.Model(path).map(images))
    actual = bev.Result.load(tmp_path / "map.npz")
    expected = sim.predict(images, rig)
    assert np.abs(actual.probs - expected.probs).mean() < 2e-4
    assert np.abs(sim.predict(images, RING).probs - expected.probs).mean() > 1e-3
    assert (actual.seen == expected.seen).all() and (actual.blind == expected.blind).all()
