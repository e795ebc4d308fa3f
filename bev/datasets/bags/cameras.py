"""A bag's rig, from camera_info and tf."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bev.arrays import Array
from bev.calibration.partial_camera import EGO, PartialCamera, cameras_of
from bev.calibration.ros import camera_from_info
from bev.datasets.bags.contents import Contents, ImageTopic
from bev.datasets.bags.messages import frame_name, is_rectified
from bev.datasets.bags.settings import settings_files
from bev.datasets.bags.topics import image_topics, info_topic
from bev.datasets.bags.transforms import is_base
from bev.errors import InputError, concerning, notice, unknown
from bev.geometry.camera import Camera
from bev.geometry.poses import IDENTITY, invert, make_pose
from bev.geometry.rig import Rig

_SAME_PLACE = 0.005  # metres
_FIRST_OF_A_PAIR = ("left", "infra1", "fisheye1", "cam0")
_GIVE_A_RIG = "make a rig file from your calibration with `bev rig`, and give it as --rig"


@dataclass
class BagCamera:
    """A calibrated camera, which tf may not place."""

    name: str
    topic: ImageTopic
    info: dict[str, Any]
    frame_id: str
    camera: Camera  # posed in the ego frame if it is placed, and else in `group`
    group: str = ""  # a frame to which other cameras may be fixed too
    why_unplaced: str = ""


def read_rig(contents: Contents) -> tuple[Rig, dict[str, ImageTopic]]:
    """The rig, and each camera's topic."""
    cameras = _cameras(contents)
    unplaced = [each for each in cameras if each.why_unplaced]
    if unplaced:
        groups = {each.group or each.name for each in unplaced}
        mounts = " --mount X,Y,Z,YAW,PITCH,ROLL" * len(groups)
        base = f"; or name the vehicle's `base_frame` in {settings_files(contents.path)[0]}"
        has_no_base = contents.transforms.frames and not base_frame(contents)
        raise InputError(
            f"it does not say where {', '.join(each.name for each in unplaced)} is on the "
            f"vehicle: {unplaced[0].why_unplaced}. Run `bev rig {contents.path}{mounts} "
            f"--out rig.yaml`, and give --rig rig.yaml{base if has_no_base else ''}"
        )
    rig = Rig({each.name: each.camera for each in cameras})
    return rig, {each.name: each.topic for each in cameras}


def partial_cameras(contents: Contents) -> list[PartialCamera]:
    """The cameras, for `assemble_rig` to place those that tf does not."""
    cameras = _cameras(contents)
    partials = cameras_of(Rig({each.name: each.camera for each in cameras}))
    for partial, each in zip(partials, cameras, strict=True):
        partial.frame = each.group if each.why_unplaced else EGO
    return partials


def base_frame(contents: Contents) -> str | None:
    """The ego's frame in tf: the one that the cameras are fixed to, or else the only one."""
    transforms = contents.transforms
    named = frame_name(contents.settings.base_frame)
    if named:
        known = {*transforms.frames, *(link.child for link in contents.odometry.values())}
        if named not in known:
            raise InputError(f"`base_frame`: {unknown('frame', named, sorted(known))}")
        return named
    topics = image_topics(contents).values()
    bases = [transforms.base_of(_frame_id(contents, topic)) for topic in topics]
    if not any(bases):
        bases = [transforms.base_of(frame) for frame in transforms.frames if is_base(frame)]
    found = sorted(set(filter(None, bases)))
    if len({base.rpartition("/")[0] for base in found}) > 1:
        raise InputError(
            f"it holds several vehicles ({', '.join(found)}); name one as `base_frame`, "
            f"with its `cameras`, in {settings_files(contents.path)[0]}"
        )
    return found[0] if found else None


def _frame_id(contents: Contents, topic: ImageTopic) -> str:
    """The image's, unless tf knows only that of its camera_info."""
    info = info_topic(contents, topic)
    frames = contents.transforms.frames
    is_info_better = info and topic.frame_id not in frames and info.frame_id in frames
    return info.frame_id if info and is_info_better else topic.frame_id


def _cameras(contents: Contents) -> list[BagCamera]:
    cameras = _calibrated(contents)
    base = base_frame(contents)
    by_frame: dict[str, list[BagCamera]] = {}
    for each in cameras:
        by_frame.setdefault(each.frame_id, []).append(each)
    placed = []
    for frame_id, sharing in by_frame.items():
        kept = _without_copies(contents, sharing)
        if len(kept) > 1 and not _spread_stereo(kept):
            for each in kept:
                each.why_unplaced = f"they all name one frame, '{frame_id}'"
        elif len(kept) == 1 and _names_its_partners_frame(kept[0]):
            kept[0].why_unplaced = f"its P has a baseline, and '{frame_id}' may be its partner's"
        else:
            _place(contents, base, kept)
        placed += kept
    return placed


def _names_its_partners_frame(camera: BagCamera) -> bool:
    """A stereo pair's second camera may name the first's frame. Alone, nothing shows that."""
    frame_id = camera.frame_id.lower()
    topic = camera.topic.name.lower()
    is_firsts_frame = any(word in frame_id and word not in topic for word in _FIRST_OF_A_PAIR)
    return is_firsts_frame and bool(_offset(camera.info).any())


def _calibrated(contents: Contents) -> list[BagCamera]:
    """Each posed in its own optical frame."""
    topics = image_topics(contents)
    infos = {name: info_topic(contents, topic) for name, topic in topics.items()}
    lacking = ", ".join(topics[name].name for name, info in infos.items() if info is None)
    if not any(infos.values()) or (lacking and contents.settings.cameras):
        raise InputError(f"it has no camera_info for {lacking}; {_GIVE_A_RIG}")
    if lacking:
        notice(f"{contents.path}: no camera_info, so skipping {lacking}; --rig can give it.")
    cameras = []
    for name, info in infos.items():
        if info is None:
            continue
        topic = topics[name]
        if not info.calibrations:
            raise InputError(f"{info.name} is uncalibrated: its K is zero; {_GIVE_A_RIG}")
        if len(info.calibrations) > 1:
            raise InputError(f"{info.name} changes during the recording; {_GIVE_A_RIG}")
        calibration = info.calibrations[0]
        with concerning(info.name):
            try:
                camera = camera_from_info(calibration, is_rectified(topic.name))
            except InputError as error:
                raise InputError(f"{error}; or {_GIVE_A_RIG}") from None
        cameras.append(BagCamera(name, topic, calibration, _frame_id(contents, topic), camera))
    return cameras


def _without_copies(contents: Contents, sharing: list[BagCamera]) -> list[BagCamera]:
    """Of the cameras of one frame. Some drivers publish a camera under several names."""
    frame_id = sharing[0].frame_id
    is_own_frame = frame_id in contents.transforms.frames and not is_base(frame_id)
    if not is_own_frame or contents.settings.cameras:
        return sharing
    kept: list[BagCamera] = []
    for each in sorted(sharing, key=lambda camera: is_rectified(camera.topic.name)):
        twins = [other for other in kept if _are_one(other, each)]
        if twins:
            notice(
                f"{contents.path}: skipping {each.topic.name}, which has the frame "
                f"and the stamps of {twins[0].topic.name}."
            )
        else:
            kept.append(each)
    return kept


def _are_one(first: BagCamera, second: BagCamera) -> bool:
    """Whether two cameras of one frame are copies, or one is the other rectified."""
    if set(first.topic.stamps).isdisjoint(second.topic.stamps):
        return False
    if not np.allclose(_offset(first.info), _offset(second.info), atol=_SAME_PLACE):
        return False
    is_rectified_copy = is_rectified(first.topic.name) != is_rectified(second.topic.name)
    return is_rectified_copy or first.camera == second.camera


def _spread_stereo(sharing: list[BagCamera]) -> bool:
    """Pose a stereo pair in the left camera's frame, if that is what these cameras are.

    Both name that frame, and the right one's P has Tx = -fx * baseline.
    """
    sharing.sort(key=lambda each: abs(each.info["p"][3]) + abs(each.info["p"][7]))
    offsets = [_offset(each.info) for each in sharing]
    if len({tuple(offset) for offset in offsets}) < len(sharing) or offsets[0].any():
        return False
    left_from_rectified = camera_from_info(sharing[0].info, True).ego_from_camera
    for each, offset in zip(sharing[1:], offsets[1:], strict=True):
        own_from_rectified = camera_from_info(each.info, True).ego_from_camera
        shift = make_pose(IDENTITY[:3, :3], offset)
        each.camera = each.camera.moved(left_from_rectified @ shift @ invert(own_from_rectified))
    for each in sharing:
        each.group = f"stereo {sharing[0].name}"
    return True


def _offset(info: dict[str, Any]) -> Array:
    """Metres from the first camera of a stereo pair, in its rectified frame."""
    projection = np.reshape(info["p"], (3, 4))
    focals = projection.diagonal()[:2]
    return np.append(-projection[:2, 3] / focals, 0) if focals.all() else np.zeros(3)


def _place(contents: Contents, base: str | None, sharing: list[BagCamera]) -> None:
    """Move the cameras of one frame to the ego frame, or as far as tf leads."""
    transforms = contents.transforms
    frame_id = sharing[0].frame_id
    try:
        pose, is_body = transforms.optical_pose(base or "base_link", frame_id)
    except InputError as error:
        # Without the vehicle's up, only its name tells that a frame is an optical one.
        fixed = transforms.fixed_to(frame_id)
        is_linked = "optical" in frame_id and len(fixed) > 1
        anchor = min(fixed)
        for each in sharing:
            each.why_unplaced = str(error)
            if is_linked:
                each.group = f"tf {anchor}"
                each.camera = each.camera.moved(invert(fixed[anchor]))
        return
    if is_body:
        notice(
            f"{contents.path}: '{frame_id}' has z up, so it is taken for the camera's body, "
            "which looks along x."
        )
    for each in sharing:
        each.camera = each.camera.moved(pose)
