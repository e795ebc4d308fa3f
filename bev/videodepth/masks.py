"""Masks of what may be moving. Each is a boolean array of any size that covers its frame."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from bev.arrays import Array, Size
from bev.datasets.clips import Clip
from bev.datasets.pairs import frames_of
from bev.errors import InputError
from bev.geometry.poses import transform
from bev.geometry.warping import resized
from bev.io.images import read_image
from bev.quiet import quiet
from bev.structures.classes import MapClass
from bev.structures.frame import Annotations, Frame

Masker = Callable[[int, Array], Array]  # from a frame's number and its image
DETECTOR = "facebook/detr-resnet-50"
_MOBILE_NAMES = set(
    "person bicycle car motorcycle bus train truck boat bird cat dog horse sheep cow".split()
)
_MOVABLE = MapClass("movable", "obstacle", categories=("vehicle", "human"))
_DETECTOR_SIZE = {"shortest_edge": 288, "longest_edge": 640}
_LEAST_SCORE = 0.6
_ASPECT_TOLERANCE = 0.03
_JPEG_NOISE = 16  # grey levels around a white shape
# Points all through a unit box, so that one that is partly behind the camera keeps its outline.
_LATTICE = np.moveaxis(np.mgrid[-0.5:0.5:9j, -0.5:0.5:3j, -0.5:0.5:2j], 0, -1).reshape(-1, 3)
_FURTHEST_PIXEL = 20_000  # OpenCV draws in fixed point


def find_masks(choice: str, clip: Clip) -> Masker | None:
    """`choice` is a folder, "detect", or empty for the boxes of a dataset's clip, if it is one."""
    if choice == "detect":
        return detector()
    if choice:
        return masks_in(Path(choice), clip.names)
    if clip.source is None:
        return None
    dataset, indices, camera = clip.source

    def mask(number: int, _: Array) -> Array:
        index = indices[number]
        return mask_of_boxes(dataset.frame(index), dataset.annotations(index), camera)

    return mask


def resized_mask(mask: Array, size: Size) -> Array:
    """True wherever a pixel of the new size touches the mask."""
    return resized(mask.view(np.uint8) * np.uint8(255), size) > 0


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
        missing = next(name for name in names if name not in found)
        raise InputError(f"{folder}: no mask is named for frame {missing}")

    def mask(number: int, image: Array) -> Array:
        picture = read_image(sources[number]).max(axis=2)
        aspect = picture.shape[1] / len(picture)
        if abs(aspect / (image.shape[1] / len(image)) - 1) > _ASPECT_TOLERANCE:
            raise InputError(f"{sources[number]}: this mask has not the shape of the frames")
        # JPEG leaves faint noise around white shapes; masks of object numbers have no white.
        return picture > (_JPEG_NOISE if picture.max() == 255 else 0)

    return mask


def mask_of_boxes(frame: Frame, annotations: Annotations, name: str) -> Array:
    """The outlines of the vehicles' and people's boxes, in the camera `name`."""
    camera = frame.rig[name].moved(frame.exposure_poses.get(name, frame.world_from_ego))
    mask = np.zeros(camera.size[::-1], np.uint8)
    if annotations.boxes is not None:
        boxes = annotations.boxes[_MOVABLE.covers(annotations.boxes.categories)]
        for pose, size in zip(boxes.poses, boxes.sizes, strict=True):
            pixels, seen = camera.project(transform(pose, _LATTICE * size))
            if seen.any():
                ahead = pixels[np.isfinite(pixels[:, 0])].clip(-_FURTHEST_PIXEL, _FURTHEST_PIXEL)
                cv2.fillConvexPoly(mask, cv2.convexHull(ahead.astype(np.int32)), 1)
    return mask > 0


def detector() -> Masker:
    """The boxes of people, vehicles and animals, as the paper also used."""
    if find_spec("transformers") is None:
        raise InputError("--masks detect needs one more package: pip install transformers")
    import torch
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    with quiet("transformers"), torch.random.fork_rng(devices=[]):
        processor = AutoImageProcessor.from_pretrained(DETECTOR, size=_DETECTOR_SIZE)
        network = AutoModelForObjectDetection.from_pretrained(DETECTOR).eval()

    @torch.inference_mode()
    def mask(_: int, image: Array) -> Array:
        shape = image.shape[:2]
        with quiet("transformers"):
            outputs = network(**processor(images=image, return_tensors="pt"))
            objects = processor.post_process_object_detection(outputs, _LEAST_SCORE, [shape])[0]
        boxes = objects["boxes"].clamp(min=0).int()
        covered = np.zeros(shape, bool)
        for label, (left, top, right, bottom) in zip(objects["labels"], boxes, strict=True):
            if network.config.id2label[int(label)] in _MOBILE_NAMES:
                covered[top : bottom + 1, left : right + 1] = True
        return covered

    return mask
