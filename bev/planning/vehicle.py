"""What the vehicle can do."""

from dataclasses import dataclass, field, fields

from bev.errors import InputError
from bev.geometry.footprint import Footprint

_LEAST_DEFAULT_CRUISE = 10.0  # m/s
_LARGEST_VALUE = 150
_MAY_BE_ZERO = ("margin", "cruise_speed")


@dataclass(frozen=True)
class Vehicle:
    """A kinematic bicycle that drives forward. Metres and seconds."""

    footprint: Footprint = field(default_factory=Footprint)
    margin: float = 0.15  # kept free of obstacles all round the footprint
    # Wanted on a free road; by default the present speed, and at least 10.
    cruise_speed: float | None = None
    acceleration: float = 2.0
    braking: float = 6.0
    lateral_acceleration: float = 3.5
    curvature: float = 0.2  # 1 / the turning radius
    curvature_rate: float = 0.3  # how fast the steering can change it

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = getattr(self, entry.name)
            if entry.name == "footprint" or value is None:
                continue
            if value == 0 and entry.name in _MAY_BE_ZERO:
                continue
            if not 0 < value <= _LARGEST_VALUE:
                raise InputError(
                    f"the vehicle's {entry.name} must be a positive number "
                    f"up to {_LARGEST_VALUE}, not {value}"
                )

    def wanted_speed(self, speed: float) -> float:
        """The cruise speed, for a vehicle that now goes at `speed`."""
        if self.cruise_speed is None:
            return max(speed, _LEAST_DEFAULT_CRUISE)
        return self.cruise_speed
