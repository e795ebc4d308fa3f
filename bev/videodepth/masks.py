"""Masks of what may be moving. Each is a boolean array of any size that covers its frame."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array
from bev.datasets.clips import Clip
from bev.datasets.pairs import frames_of
from bev.errors import InputError
from bev.geometry.poses import transform
from bev.io.images import read_image
from bev.structures.classes import MapClass
from bev.structures.frame import Annotations, Frame

Masker = Callable[[int, Array], Array]  # from a frame's number and its image
DETECTOR = "facebook/detr-resnet-50"
_MOBILE_NAMES = set(
    "person bicycle car motorcycle bus train truck boat bird cat dog horse sheep cow".split()
)
_MOVABLE = MapClass("movable", "obstacle", categories=("vehicle", "human"))


def find_masks(choice: str, clip: Clip) -> Masker | None:
    """`choice` is a folder, "detect", or empty for the boxes of a dataset's clip, if it is one."""
    if choice:
        return detector() if choice == "detect" else masks_in(Path(choice), clip.names)
    if clip.source is None:
        return None
    dataset, indices, camera = clip.source
    return lambda number, _: mask_of_boxes(
        dataset.frame(indices[number]), dataset.annotations(indices[number]), camera
    )


def masks_in(folder: Path, names: Sequence[str]) -> Masker:
    """Matched by name; or in order, if there is one for each frame. Anything but black may move."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of masks; give a folder, or `detect`")
    found = frames_of(folder)
    if all(name in found for name in names):
        sources = [found[name] for name in names]
    elif len(found) == len(names):
        sources = list(found.values())
    else:
        raise InputError(
            f"{folder}: no mask is named for frame {next(name for name in names if name not in found)}"
        )

    def mask(number: int, image: Array) -> Array:
        picture = read_image(sources[number]).max(axis=2)
        if abs(picture.shape[1] / len(picture) / (image.shape[1] / len(image)) - 1) > 0.03:
            raise InputError(f"{sources[number]}: this mask has not the shape of the frames")
        # JPEG leaves faint noise around white shapes; masks of object numbers have no white.
        return picture > (16 if picture.max() == 255 else 0)

    return mask


def mask_of_boxes(frame: Frame, truth: Annotations, name: str) -> Array:
    camera = frame.rig[name].moved(frame.exposure_poses.get(name, frame.world_from_ego))
    mask, boxes = np.zeros(camera.size[::-1], np.uint8), truth.boxes
    if boxes is not None:
        boxes = boxes[_MOVABLE.covers(boxes.categories)]
        # Points all through the box, so that one that is partly behind the camera keeps its outline.
        lattice = np.moveaxis(np.mgrid[-0.5:0.5:9j, -0.5:0.5:3j, -0.5:0.5:2j], 0, -1).reshape(-1, 3)
        for pose, size in zip(boxes.poses, boxes.sizes, strict=True):
            pixels, seen = camera.project(transform(pose, lattice * size))
            if seen.any():
                outline = pixels[np.isfinite(pixels[:, 0])].clip(-20000, 20000).astype(np.int32)
                cv2.fillConvexPoly(mask, cv2.convexHull(outline), 1)
    return mask > 0


def detector() -> Masker:
    """The boxes of people, vehicles and animals, as the paper also used."""
    if find_spec("transformers") is None:
        raise InputError("--masks detect needs one more package: pip install transformers")
    import torch
    from transformers import AutoImageProcessor, AutoModelForObjectDetection
    from transformers import logging as chatter

    chatter.set_verbosity_error()
    processor = AutoImageProcessor.from_pretrained(
        DETECTOR, size={"shortest_edge": 288, "longest_edge": 640}
    )
    network = AutoModelForObjectDetection.from_pretrained(DETECTOR).eval()

    @torch.inference_mode()
    def mask(_: int, image: Array) -> Array:
        outputs = network(**processor(images=image, return_tensors="pt"))
        found = processor.post_process_object_detection(outputs, 0.6, [image.shape[:2]])[0]
        covered = np.zeros(image.shape[:2], bool)
        for label, (left, top, right, bottom) in zip(
            found["labels"].tolist(), found["boxes"].clamp(min=0).int(), strict=True
        ):
            covered[top : bottom + 1, left : right + 1] |= (
                network.config.id2label[label] in _MOBILE_NAMES
            )
        return covered

    return mask
