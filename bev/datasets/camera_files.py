"""Finding each camera's images or video in a recording, and matching them into frames."""

import math
from collections import Counter
from functools import partial
from pathlib import Path

from bev.datasets.matching import Match, match_names, match_videos, natural_key, times_in_names
from bev.datasets.shots import Shot
from bev.errors import InputError, notice
from bev.geometry.rig import Rig
from bev.io.images import IMAGE_SUFFIXES, ImageSource
from bev.io.names import composed, folded
from bev.io.outputs import MANIFEST
from bev.io.video import VIDEO_SUFFIXES, Video
from bev.structures.frame import LONGEST_GAP

LABEL_FOLDERS = ("boxes", "labels")

Sources = dict[str, list[Path] | Video]  # by camera


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order, without the names that start with a dot."""
    return sorted(folder.glob("[!.]*"), key=lambda path: natural_key(path.stem))


def images_in(folder: Path) -> list[Path]:
    """A folder's image files, in natural order."""
    paths = [path for path in visible_entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]
    for stem, count in Counter(path.stem for path in paths).items():
        if count > 1:
            raise InputError(f"{folder}: two images are named '{stem}'; keep one")
    return paths


def is_camera_file(path: Path) -> bool:
    """A video or an image."""
    return path.suffix.lower() in {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES} and not path.is_dir()


def has_cameras(folder: Path, rig: Rig) -> bool:
    """Whether anything in the folder is named for one of the cameras."""
    return any(_camera_of(entry, rig) for entry in folder.iterdir())


def camera_sources(path: Path, rig: Rig) -> Sources:
    """Each camera's image files or video, in the rig's order.

    With a rig of one camera, `path` may be that camera's video, image or folder of images.
    """
    if not path.is_dir():
        return {_camera_of_file(path, rig): _source_at(path)}
    entries = visible_entries(path)
    strangers = [entry for entry in entries if _is_footage(entry) and not _camera_of(entry, rig)]
    if len(rig) == 1 and not strangers and not has_cameras(path, rig) and images_in(path):
        return {next(iter(rig)): images_in(path)}
    sources: Sources = {}
    for entry in entries:
        name = _camera_of(entry, rig)
        source = _source_at(entry) if name else None
        if not source:
            continue
        if name in sources:
            raise InputError(
                f"{path}: camera '{name}' is there twice; keep one folder, video or image"
            )
        sources[name] = source
    if not sources:
        found = f", and found {', '.join(each.name for each in strangers[:8])}" if strangers else ""
        raise InputError(
            f"{path}: no images; expected a subfolder or a video named for each of "
            f"{', '.join(rig)}{found}"
        )
    for entry in strangers:
        notice(f"Skipping {entry}: the rig has no camera '{_name_of(entry)}'.")
    absent = [name for name in rig if name not in sources]
    if absent:
        notice(f"{path}: no images of {', '.join(absent)}; using the other cameras.")
    return {name: sources[name] for name in rig if name in sources}


def match_shots(sources: Sources) -> list[Shot]:
    """The frames, in order."""
    videos = {name: source for name, source in sources.items() if isinstance(source, Video)}
    files = {name: source for name, source in sources.items() if isinstance(source, list)}
    if videos and files:
        raise InputError("give every camera as images or every camera as a video, not a mix")
    return _shots_of_videos(videos) if videos else _shots_of_files(files)


def _shots_of_videos(videos: dict[str, Video]) -> list[Shot]:
    matches, seconds = match_videos(videos)
    shots = []
    for match, time in zip(matches, seconds.tolist(), strict=True):
        images: dict[str, ImageSource] = {
            camera: partial(videos[camera].read, image) for camera, image in match.images.items()
        }
        from_start = {camera: videos[camera].times[image] for camera, image in match.images.items()}
        stamped = {camera: videos[camera].start + own for camera, own in from_start.items()}
        shots.append(Shot(match.name, images, time, _delays(stamped) or _delays(from_start)))
    return shots


def _shots_of_files(files: dict[str, list[Path]]) -> list[Shot]:
    stems = {camera: [path.stem for path in paths] for camera, paths in files.items()}
    matches = match_names(stems)
    seconds = times_in_names(stems, matches)
    exposures = [{}] * len(matches) if seconds is None else _exposure_times(stems, matches)
    shots = []
    for number, match in enumerate(matches):
        images: dict[str, ImageSource] = {
            camera: files[camera][image] for camera, image in match.images.items()
        }
        time = None if seconds is None else float(seconds[number])
        shots.append(Shot(match.name, images, time, _delays(exposures[number])))
    return shots


def _exposure_times(stems: dict[str, list[str]], matches: list[Match]) -> list[dict[str, float]]:
    """For each frame, the seconds in the name of each camera's image; NaN if there are none."""
    exposures = [dict.fromkeys(match.images, math.nan) for match in matches]
    for camera, names in stems.items():
        frames = [number for number, match in enumerate(matches) if camera in match.images]
        alone = [Match("", {camera: matches[number].images[camera]}) for number in frames]
        seconds = times_in_names({camera: names}, alone)
        if seconds is not None:
            for number, time in zip(frames, seconds.tolist(), strict=True):
                exposures[number][camera] = time
    return exposures


def _delays(exposures: dict[str, float]) -> dict[str, float]:
    """Seconds after the first image, which names the frame. None, if the clocks are not one."""
    first = next(iter(exposures.values()), 0.0)
    delays = {camera: float(time - first) for camera, time in exposures.items()}
    return delays if all(abs(delay) <= LONGEST_GAP for delay in delays.values()) else {}


def _name_of(entry: Path) -> str:
    return entry.name if entry.is_dir() else entry.stem


def _camera_of(entry: Path, rig: Rig) -> str:
    """The camera that a folder, a video or an image is named for, or ""."""
    if not entry.is_dir() and not is_camera_file(entry):
        return ""
    name = composed(_name_of(entry))
    return next((camera for camera in rig if composed(camera) == name), "")


def _camera_of_file(path: Path, rig: Rig) -> str:
    name = next(iter(rig)) if len(rig) == 1 else _camera_of(path, rig)
    if not name:
        raise InputError(
            f"{path}: which of the rig's cameras took this? Name the file for one of "
            f"{', '.join(rig)}, or give a rig of that camera alone"
        )
    return name


def _is_footage(entry: Path) -> bool:
    if entry.is_dir():
        is_output = (entry / MANIFEST).exists()
        return folded(entry.name) not in (*LABEL_FOLDERS, "depth") and not is_output
    return entry.suffix.lower() in VIDEO_SUFFIXES


def _source_at(entry: Path) -> list[Path] | Video:
    if entry.is_dir():
        return images_in(entry)
    return Video(entry) if entry.suffix.lower() in VIDEO_SUFFIXES else [entry]
