from dataclasses import replace

import cv2
import numpy as np
import pytest

import bev
from bev.datasets.opening import open_dataset
from bev.datasets.simulated import observe
from bev.geometry.stock_rigs import fisheye_rig, random_rig, ring_rig
from bev.liftsplat.metadata import ModelMetadata
from bev.liftsplat.model import Model
from bev.liftsplat.photographs import are_photographs
from bev.liftsplat.virtual_cameras import view_images, virtual_cameras
from bev.sim.textures import grain
from bev.sim.world import World


def views_of(images, rig, model):
    return view_images(virtual_cameras(rig, model.metadata), images)


@pytest.mark.parametrize(
    "rig",
    [ring_rig((192, 88), zoom=0.7), random_rig(np.random.default_rng(0)), fisheye_rig((400, 240))],
    ids=str,
)
def test_simulated_frames_pass_however_they_were_stored(sim, rig):
    def compressed(image):
        return cv2.imdecode(
            cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 30])[1], cv2.IMREAD_COLOR
        )

    for town in range(2):
        frame = observe(World((31, town), 1), rig)[0]
        for stored in (np.copy, compressed, lambda image: image[..., 1], lambda image: image // 4):
            views = views_of(
                {name: stored(image) for name, image in frame.images.items()}, rig, sim
            )
            assert not are_photographs(views) and not any(
                are_photographs(view[None]) for view in views
            )


def test_only_sim_refuses_and_only_unless_told(sim):
    foliage = (np.exp(0.6 * grain()[:176, :384, None]) * (60, 80, 50)).clip(1, 255).astype(np.uint8)
    images = {"CAM_FRONT": foliage}
    with pytest.raises(bev.InputError, match=r"photographs.*--allow-photographs"):
        sim.predict(images)
    assert bev.load("sim", allow_photographs=True).predict(images).seen.any()
    fine_tuned = ModelMetadata.from_entries(
        ModelMetadata(sim.metadata.config, sim.rig, "my-drive").entries()
    )
    assert Model(fine_tuned, sim.engine).predict(images).seen.any()
    assert ModelMetadata.from_entries(
        replace(sim.metadata, trained_on="more towns").entries()
    ).simulated_only


def test_real_frames_by_day_and_night_are_photographs(sim, shared):
    dataset = open_dataset(shared / "data/nuscenes")
    frames = map(dataset.frame, range(0, len(dataset), 8))
    assert (
        np.mean([are_photographs(views_of(frame.images, frame.rig, sim)) for frame in frames])
        > 0.85
    )
