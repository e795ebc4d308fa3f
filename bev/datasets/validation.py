"""Refusing what a dataset of the user's own gets wrong, before it becomes a wrong result."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from numbers import Real

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, concerning, unknown
from bev.geometry.poses import is_rigid
from bev.geometry.rig import Rig
from bev.io.images import read_image
from bev.structures.boxes import Boxes
from bev.structures.frame import IGNORED, Annotations, Frame, LabelledView, Raster

_LABEL_RANGE = 200.0  # metres from the ego, beyond which no sensor gives a label


def check_frame(frame: Frame) -> None:
    """Image files are not opened here."""
    _require_type("it", frame, Frame, "a bev.Frame")
    _require_type("name", frame.name, str, "a string")
    _require_type("scene", frame.scene, str, "a string")
    _require_type("rig", frame.rig, Rig, "a bev.Rig")
    _require_type("images", frame.images, Mapping, "a dict by camera name")
    if not frame.images:
        raise InputError("it has no images")
    for camera, source in frame.images.items():
        if camera not in frame.rig:
            raise unknown("camera", str(camera), frame.rig)
        if not (isinstance(source, str | os.PathLike) or callable(source)):
            with concerning(camera):
                read_image(source, frame.rig[camera].size)
    is_seconds = isinstance(frame.time, Real) and math.isfinite(frame.time)
    if frame.time is not None and not is_seconds:
        raise InputError(f"time must be a number of seconds or None, not {frame.time!r}")
    for pose in (frame.world_from_ego, *frame.exposure_poses.values()):
        if not is_rigid(np.asarray(pose)):
            raise InputError("a pose (world_from_ego) must be a rigid 4 x 4 transform")


def check_names(names: Sequence[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} frames are named '{name}'; give each a name of its own")


def check_scenes(scenes: Sequence[str]) -> None:
    stretches = Counter(scene for scene, _ in groupby(scenes))
    scene, count = stretches.most_common(1)[0]
    if count > 1:
        raise InputError(
            f"the frames of scene '{scene}' are not together; "
            "number them scene by scene, in order of time"
        )


def check_annotations(annotations: Annotations, frame: Frame) -> None:
    _require_type("it", annotations, Annotations, "a bev.Annotations")
    _require_type("map", annotations.map, Mapping, "a dict by layer name")
    _require_type("rasters", annotations.rasters, Mapping, "a dict by class name")
    if annotations.boxes is not None:
        _require_type("boxes", annotations.boxes, Boxes, "a bev.Boxes (see Boxes.of)")
        annotations.boxes.check()
        _refuse_ego_coordinates(annotations.boxes, frame)
    if annotations.view is not None:
        _require_type("view", annotations.view, LabelledView, "a LabelledView")
    if "drivable" in annotations.map:
        raise InputError("the class drivable is drawn from the map layer 'drivable_area'")
    for name, raster in annotations.rasters.items():
        if not isinstance(raster, Raster):
            _check_label_array(name, raster)


def _check_label_array(name: str, labels: Array) -> None:
    if labels.ndim != 2 or not np.isin(labels, (0, 1, IGNORED)).all():
        raise InputError(
            f"raster '{name}' must be (rows, columns) of 0, 1 and {IGNORED} for unlabelled; "
            f"this is {labels.dtype} {labels.shape}"
        )


def _refuse_ego_coordinates(boxes: Boxes, frame: Frame) -> None:
    from_ego = np.linalg.norm(boxes.centres - frame.world_from_ego[:3, 3], axis=1)
    from_origin = np.linalg.norm(boxes.centres, axis=1)
    if len(boxes) and from_ego.min() > _LABEL_RANGE > from_origin.max():
        ego_from_origin = np.linalg.norm(frame.world_from_ego[:3, 3])
        # A world may list the same objects for every frame, so a far ego alone proves nothing.
        if ego_from_origin > 2 * _LABEL_RANGE:
            raise InputError(
                f"the nearest box is {from_ego.min():.0f} m from the ego. Boxes are in the world "
                "frame; give boxes.moved(world_from_ego)"
            )


def _require_type(field: str, value: object, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{field} must be {wanted}, not {type(value).__name__}")
