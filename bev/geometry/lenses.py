"""Lens models: from a direction in the camera frame to the normalised image plane, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bev.arrays import Array
from bev.errors import InputError, unknown
from bev.geometry.poses import axis_rotation

_PROFILE_SAMPLES = 8192
_MAX_UNDISTORT_STEPS = 12
_UNDISTORT_TOLERANCE = 1e-6  # radians
_WIDEST_RIPPLE = np.radians(6)  # to each side
_RIPPLE_SLOPE_TOLERANCE = 0.2


def radial_factor(squared_radius: Any, coefficients: Sequence[Any]) -> Any:
    """1 + k1 r^2 + k2 r^4 + ..., by which a lens stretches the radius r. For arrays or tensors."""
    terms = 0.0
    for coefficient in reversed(coefficients):
        terms = (terms + coefficient) * squared_radius
    return 1 + terms


@dataclass(frozen=True)
class Lens:
    """An ideal pinhole. Each other lens says what its `distortion` holds."""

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


class _Profile(NamedTuple):
    """Angles off the axis and their image radii, both rising; and the angles of bridged ripples."""

    angles: Array
    radii: Array
    ripples: list[tuple[float, float]]


def _rising_profile(angles: Array, radii: Array) -> _Profile:
    """The samples up to where the model folds back into the picture for good.

    A rational fit often has a pole that a zero all but cancels. No lens has such a ripple, and
    the fit is good on both sides of it, so a straight line bridges it.
    """
    ripples: list[tuple[float, float]] = []
    while len(folds := np.flatnonzero(~(np.diff(radii) > 0))):
        fold = folds[0]
        span = _ripple_around(fold, angles, radii)
        if span is None:
            return _Profile(angles[: fold + 1], radii[: fold + 1], ripples)
        start, end = span
        radii[start : end + 1] = np.linspace(radii[start], radii[end], end + 1 - start)
        ripples.append((angles[start], angles[end]))
    return _Profile(angles, radii, ripples)


def _ripple_around(fold: int, angles: Array, radii: Array) -> tuple[int, int] | None:
    """The nearest samples on both sides of a fold whose chord continues the curve smoothly."""
    widest = min(int(_WIDEST_RIPPLE / angles[1]), fold - 1, len(radii) - fold - 2)
    reach = np.arange(1, widest + 1)
    starts = fold - reach
    ends = fold + reach
    chords = (radii[ends] - radii[starts]) / (2 * reach)
    slopes = np.diff(radii)
    kinks = np.maximum(np.abs(slopes[starts - 1] - chords), np.abs(slopes[ends] - chords))
    smooth = np.flatnonzero(kinks < _RIPPLE_SLOPE_TOLERANCE * chords)
    return (starts[smooth[0]], ends[smooth[0]]) if len(smooth) else None


@dataclass(frozen=True)
class _RadialLens(Lens):
    """A lens whose image radius depends on the angle off the axis alone."""

    widest_angle: ClassVar[float]  # radians

    def _radius(self, angle: Array) -> Array:
        raise NotImplementedError

    @cached_property
    def _profile(self) -> _Profile:
        angles = np.linspace(0, self.widest_angle, _PROFILE_SAMPLES)
        with np.errstate(divide="ignore", invalid="ignore"):
            return _rising_profile(angles, self._radius(angles))

    def project(self, directions: Array) -> tuple[Array, Array]:
        off_axis = np.hypot(directions[..., 0], directions[..., 1])
        angle = np.arctan2(off_axis, directions[..., 2])
        angles, radii, ripples = self._profile
        radius = self._radius(np.minimum(angle, angles[-1]))
        for start, end in ripples:
            is_bridged = (angle > start) & (angle < end)
            radius = np.where(is_bridged, np.interp(angle, angles, radii), radius)
        scale = radius / np.maximum(off_axis, 1e-12)
        return directions[..., :2] * scale[..., None], angle <= angles[-1]

    def unproject(self, points: Array) -> Array:
        radius = np.hypot(points[..., 0], points[..., 1])
        angles, radii, _ = self._profile
        angle = np.interp(radius, radii, angles, right=np.nan)
        sideways = points * (np.sin(angle) / np.maximum(radius, 1e-12))[..., None]
        return np.concatenate([sideways, np.cos(angle)[..., None]], axis=-1)


@dataclass(frozen=True)
class Fisheye(_RadialLens):
    """Equidistant (Kannala-Brandt). Unlike OpenCV's, it also sees behind the image plane.

    At an angle t off the axis, r = t (1 + k1 t^2 + k2 t^4 + k3 t^6 + k4 t^8).
    """

    name = "fisheye"
    counts: ClassVar[tuple[int, ...]] = (4,)
    widest_angle = np.radians(125)

    def _radius(self, angle: Array) -> Array:
        return angle * radial_factor(angle * angle, self.distortion)


@dataclass(frozen=True)
class RadialPolynomial(Fisheye):
    """WoodScape's fisheye: r = t (1 + a t + b t^2 + c t^3), and `distortion` is a, b, c.

    WoodScape gives k1 t + k2 t^2 + k3 t^3 + k4 t^4 in pixels, so fx is k1, and a is k2 / k1.
    """

    name = "radial_poly"
    counts = (3,)

    def _radius(self, angle: Array) -> Array:
        a, b, c = self.distortion
        return angle * (1 + angle * (a + angle * (b + angle * c)))


@dataclass(frozen=True)
class DoubleSphere(Fisheye):
    """The fisheye of Usenko, Demmel and Cremers (2018). `distortion` is xi, alpha.

    With z = xi + cos t, r = sin t / (alpha sqrt(sin^2 t + z^2) + (1 - alpha) z).
    """

    name = "double_sphere"
    counts = (2,)

    def __post_init__(self) -> None:
        super().__post_init__()
        xi, alpha = self.distortion
        if xi <= -1 or not 0 <= alpha <= 1:
            raise InputError("a double_sphere lens takes xi, above -1, then alpha, from 0 to 1")

    def _radius(self, angle: Array) -> Array:
        xi, alpha = self.distortion
        sideways = np.sin(angle)
        ahead = xi + np.cos(angle)
        return sideways / (alpha * np.hypot(sideways, ahead) + (1 - alpha) * ahead)


@dataclass(frozen=True)
class RadialTangential(_RadialLens):
    """OpenCV's standard model (Brown-Conrady), with its rational, thin-prism and tilt terms.

    `distortion` is k1, k2, p1, p2[, k3[, k4, k5, k6[, s1, s2, s3, s4[, tilt x, tilt y]]]]. A
    pinhole's radius r becomes r (1 + k1 r^2 + k2 r^4 + k3 r^6) / (1 + k4 r^2 + k5 r^4 + k6 r^6),
    and the p and s terms then shift the point. Last, it is projected onto a sensor that is tilted
    about x and y, in radians.
    """

    name = "radtan"
    counts = (4, 5, 8, 12, 14)
    widest_angle = np.radians(85)

    @cached_property
    def _tilt(self) -> Array | None:
        """The 3 x 3 homography onto the tilted sensor, if it is tilted."""
        if not any(self.distortion[12:]):
            return None
        about_x, about_y = self.distortion[12:]
        rotation = (axis_rotation(1, -about_y) @ axis_rotation(0, -about_x))[:3, :3]
        x, y, z = rotation[:, 2]
        return np.array([[z, 0, -x], [0, z, -y], [0, 0, 1]]) @ rotation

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
        points = points + self._decentring(directions)
        if self._tilt is None:
            return points, imaged
        points, on_sensor = _through_homography(self._tilt, points)
        return points, imaged & on_sensor

    def unproject(self, points: Array) -> Array:
        if self._tilt is not None:
            points, _ = _through_homography(np.linalg.inv(self._tilt), points)
        directions = super().unproject(points)
        # The shift depends on the direction that is sought, so iterate to a fixed point.
        for _ in range(_MAX_UNDISTORT_STEPS):
            previous = directions
            directions = super().unproject(points - self._decentring(previous))
            if not (np.abs(directions - previous) > _UNDISTORT_TOLERANCE).any():
                break
        return directions


PINHOLE = Lens()
LENSES = {
    lens.name: lens for lens in (Lens, RadialTangential, Fisheye, RadialPolynomial, DoubleSphere)
}


def _through_homography(homography: Array, points: Array) -> tuple[Array, Array]:
    """(..., 2) -> (..., 2), and whether each point stays on this side of the horizon."""
    return PINHOLE.project(points @ homography[:, :2].T + homography[:, 2])


def make_lens(name: str, distortion: tuple[float, ...] = ()) -> Lens:
    """A lens by its name in a rig file, which is a key of `LENSES`."""
    if name not in LENSES:
        raise unknown("lens", name, LENSES)
    if name == Lens.name:
        if any(distortion):
            raise InputError(
                "a pinhole lens has no distortion; write `lens: radtan` or `lens: fisheye`"
            )
        return PINHOLE
    return LENSES[name](tuple(map(float, distortion)))
