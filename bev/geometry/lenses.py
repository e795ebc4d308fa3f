"""Lens models: from a direction in the camera frame to the normalised image plane, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, unknown

_PROFILE_SAMPLES = 8192
_MAX_UNDISTORT_STEPS = 12
_UNDISTORT_TOLERANCE = 1e-6  # radians


def radial_factor(squared_radius: Any, coefficients: Sequence[Any]) -> Any:
    """1 + k1 r^2 + k2 r^4 + ..., by which a lens stretches the radius r. For arrays or tensors."""
    terms = 0.0
    for coefficient in reversed(coefficients):
        terms = (terms + coefficient) * squared_radius
    return 1 + terms


@dataclass(frozen=True)
class Lens:
    """An ideal pinhole. `distortion` is in OpenCV's order for the other lenses."""

    distortion: tuple[float, ...] = ()
    name: ClassVar[str] = "pinhole"
    counts: ClassVar[tuple[int, ...]] = (0,)

    def __post_init__(self) -> None:
        if len(self.distortion) not in self.counts:
            counts = " or ".join(map(str, self.counts))
            raise InputError(
                f"a {self.name} lens takes {counts} distortion values, not {len(self.distortion)}"
            )
        if not np.isfinite(self.distortion).all():
            raise InputError("distortion holds NaN or infinity")

    def project(self, directions: Array) -> tuple[Array, Array]:
        """(..., 3) -> (..., 2), and whether the lens can image each direction."""
        ahead = directions[..., 2] > 1e-6
        return directions[..., :2] / np.where(ahead, directions[..., 2], 1)[..., None], ahead

    def unproject(self, points: Array) -> Array:
        """(..., 2) -> (..., 3) unit directions; NaN outside the lens's image circle."""
        directions = np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)
        return directions / np.sqrt(np.einsum("...i,...i", directions, directions))[..., None]


@dataclass(frozen=True)
class _RadialLens(Lens):
    """A lens whose image radius depends on the angle off the axis alone."""

    widest_angle: ClassVar[float]  # radians

    def _radius(self, angle: Array) -> Array:
        raise NotImplementedError

    @cached_property
    def _profile(self) -> tuple[Array, Array]:
        """Angles and their image radii, up to where the polynomial folds back into the picture."""
        angles = np.linspace(0, self.widest_angle, _PROFILE_SAMPLES)
        radii = self._radius(angles)
        folds = np.flatnonzero(~(np.diff(radii) > 0))
        end = folds[0] + 1 if len(folds) else len(angles)
        return angles[:end], radii[:end]

    def project(self, directions: Array) -> tuple[Array, Array]:
        off_axis = np.hypot(directions[..., 0], directions[..., 1])
        angle = np.arctan2(off_axis, directions[..., 2])
        limit = self._profile[0][-1]
        scale = self._radius(np.minimum(angle, limit)) / np.maximum(off_axis, 1e-12)
        return directions[..., :2] * scale[..., None], angle <= limit

    def unproject(self, points: Array) -> Array:
        radius = np.hypot(points[..., 0], points[..., 1])
        angles, radii = self._profile
        angle = np.interp(radius, radii, angles, right=np.nan)
        sideways = points * (np.sin(angle) / np.maximum(radius, 1e-12))[..., None]
        return np.concatenate([sideways, np.cos(angle)[..., None]], axis=-1)


@dataclass(frozen=True)
class Fisheye(_RadialLens):
    """Equidistant (Kannala-Brandt). Unlike OpenCV's, it also sees behind the image plane.

    At an angle t off the axis, r = t (1 + k1 t^2 + k2 t^4 + k3 t^6 + k4 t^8).
    """

    name = "fisheye"
    counts = (4,)
    widest_angle = np.radians(125)

    def _radius(self, angle: Array) -> Array:
        return angle * radial_factor(angle * angle, self.distortion)


@dataclass(frozen=True)
class RadialTangential(_RadialLens):
    """OpenCV's standard model (Brown-Conrady), with its rational and thin-prism terms.

    `distortion` is k1, k2, p1, p2[, k3[, k4, k5, k6[, s1, s2, s3, s4[, tilt x, tilt y]]]]. A
    pinhole's radius r becomes r (1 + k1 r^2 + k2 r^4 + k3 r^6) / (1 + k4 r^2 + k5 r^4 + k6 r^6),
    and the p and s terms then shift the point.
    """

    name = "radtan"
    counts = (4, 5, 8, 12, 14)
    widest_angle = np.radians(85)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(self.distortion[12:]):
            raise InputError(
                "tilted sensors are not supported; calibrate without CALIB_TILTED_MODEL"
            )

    @cached_property
    def _terms(self) -> tuple[float, ...]:
        """The twelve from k1 to s4, with zeros for those not given."""
        return (*self.distortion, *[0.0] * 8)[:12]

    def _radius(self, angle: Array) -> Array:
        k1, k2, _, _, k3, k4, k5, k6 = self._terms[:8]
        radius = np.tan(angle)
        r2 = radius**2
        return radius * radial_factor(r2, (k1, k2, k3)) / radial_factor(r2, (k4, k5, k6))

    def _decentring(self, directions: Array) -> Array:
        p1, p2, _, _, _, _, s1, s2, s3, s4 = self._terms[2:]
        x, y = np.moveaxis(Lens.project(self, directions)[0], -1, 0)
        r2 = x * x + y * y
        along_x = 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2)
        along_y = 2 * p2 * x * y + p1 * (r2 + 2 * y * y) + r2 * (s3 + s4 * r2)
        return np.stack([along_x, along_y], axis=-1)

    def project(self, directions: Array) -> tuple[Array, Array]:
        points, imaged = super().project(directions)
        return points + self._decentring(directions), imaged

    def unproject(self, points: Array) -> Array:
        directions = super().unproject(points)
        # The shift depends on the direction that is sought, so iterate to a fixed point.
        for _ in range(_MAX_UNDISTORT_STEPS):
            previous = directions
            directions = super().unproject(points - self._decentring(previous))
            if not (np.abs(directions - previous) > _UNDISTORT_TOLERANCE).any():
                break
        return directions


PINHOLE = Lens()
LENSES = {lens.name: lens for lens in (Lens, RadialTangential, Fisheye)}


def make_lens(name: str, distortion: tuple[float, ...] = ()) -> Lens:
    """A lens by its name in a rig file: pinhole, radtan or fisheye."""
    if name not in LENSES:
        raise unknown("lens", name, LENSES)
    if name == Lens.name:
        if any(distortion):
            raise InputError(
                "a pinhole lens has no distortion; write `lens: radtan` or `lens: fisheye`"
            )
        return PINHOLE
    return LENSES[name](tuple(map(float, distortion)))
