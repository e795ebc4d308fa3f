"""Finding what is wrong with a rig or a dataset, without lidar."""

from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from bev.arrays import Array
from bev.calibration.faults import find_faults
from bev.calibration.own_body import BodyFinder
from bev.datasets.dataset import EVERYTHING, Dataset
from bev.datasets.inspection import CameraInspection, LabelInspection, shrink_to
from bev.errors import InputError
from bev.geometry.mask import Mask
from bev.geometry.mask_files import encode_mask
from bev.geometry.rig import Rig
from bev.io.documents import to_yaml
from bev.io.files import write_bytes
from bev.io.images import read_image
from bev.io.output_kinds import MASKS
from bev.io.outputs import Output
from bev.io.pictures import write_picture
from bev.progress import progress
from bev.structures.frame import Frame
from bev.viz.rig import draw_rig

MASKED_RIG = "masked-rig.yaml"  # not rig.yaml, which would make its folder pass for a recording
_PREVIEW_WIDTH = 640  # pixels, at least


@dataclass(frozen=True)
class Findings:
    """What `check` found.

    Attributes:
        faults: a message for each.
        frames: how many were checked.
        notes: what is worth knowing, and no fault.
        rig: the drawn frame's.
        masks: proposed for its cameras that have none, and show the vehicle's own body.
    """

    faults: list[str]
    frames: int
    notes: list[str]
    rig: Rig
    masks: dict[str, Mask]


def check(dataset: Dataset, picture: Path, index: int = 0, trust_rig: bool = False) -> Findings:
    """Read every image and label, and check each scene's rig.

    Frame `index` is drawn, and its scene is searched for the vehicle's own body.
    """
    has_any_images = any(map(dataset.has_images, dataset.scenes_of(EVERYTHING)))
    indices = dataset.select(EVERYTHING, images=has_any_images).tolist()
    if not 0 <= index < len(indices):
        raise InputError(f"{dataset.root} has frames 0 to {len(indices) - 1}, not {index}")
    drawn = dataset.frame(indices[index])
    body = BodyFinder(drawn.rig)
    labels = LabelInspection(dataset)
    faults: list[str] = []
    notes: list[str] = []
    for scene, numbers in groupby(progress(indices, "Checking"), dataset.scenes.__getitem__):
        cameras = CameraInspection()
        for place, number in enumerate(numbers):
            frame = dataset.frame(number)
            if place == 0 and not trust_rig:
                faults += map(str, find_faults(frame.rig))
            pictures = cameras.add(number, frame)
            labels.add(number, frame)
            if scene == dataset.scenes[indices[index]]:
                body.add(pictures, frame.world_from_ego if frame.has_pose else None)
        faults += cameras.faults()
        notes += cameras.notes()
    faults += labels.faults()
    notes += labels.notes()

    masks = body.masks()
    write_picture(picture, draw_rig(_readable_images(drawn), _masked(drawn.rig, masks)))
    return Findings(list(dict.fromkeys(faults)), len(indices), notes, drawn.rig, masks)


def write_masks(findings: Findings, output: Output, folder: Path) -> None:
    """Write each proposed mask as a picture, and MASKED_RIG, which names them."""
    files = _mask_names(list(findings.masks))
    document = findings.rig.to_document()
    draft = output.folder(folder, MASKS, [MASKED_RIG, *files.values()])
    for name, file in files.items():
        write_bytes(draft / file, encode_mask(findings.masks[name]))
        document["cameras"][name]["mask"] = file
    write_bytes(draft / MASKED_RIG, to_yaml(document))


def _mask_names(cameras: list[str]) -> dict[str, str]:
    """A camera's name may hold slashes, as a ROS topic does."""
    stems = ["".join(each if each.isalnum() else "_" for each in name) for name in cameras]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{stem}-{number}" for number, stem in enumerate(stems, 1)]
    return {name: f"{stem}-mask.png" for name, stem in zip(cameras, stems, strict=True)}


def _masked(rig: Rig, masks: dict[str, Mask]) -> Rig:
    return Rig({**rig, **{name: replace(rig[name], mask=mask) for name, mask in masks.items()}})


def _readable_images(frame: Frame) -> dict[str, Array]:
    images = {}
    for name, source in frame.images.items():
        try:
            shrink = shrink_to(frame.rig[name].size[0], _PREVIEW_WIDTH)
            images[name] = read_image(source, shrink=shrink)
        except InputError:
            continue  # already among the faults
    return images
