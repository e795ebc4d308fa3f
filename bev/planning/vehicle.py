"""What the vehicle can do."""

from dataclasses import dataclass, field, fields

from bev.errors import InputError
from bev.geometry.footprint import Footprint


@dataclass(frozen=True)
class Vehicle:
    """A kinematic bicycle that drives forward. Metres and seconds."""

    footprint: Footprint = field(default_factory=Footprint)
    margin: float = 0.15  # kept free of obstacles all round the footprint
    cruise_speed: float | None = (
        None  # wanted on a free road; by default the present speed, and at least 10
    )
    acceleration: float = 2.0
    braking: float = 6.0
    lateral_acceleration: float = 3.5
    curvature: float = 0.2  # 1 / the turning radius
    curvature_rate: float = 0.3  # how fast the steering can change it

    def __post_init__(self) -> None:
        for name in (entry.name for entry in fields(self)[1:]):
            value, may_be_zero = getattr(self, name), name in ("margin", "cruise_speed")
            if value is not None and not (0 < value <= 150 or (may_be_zero and value == 0)):
                raise InputError(
                    f"the vehicle's {name} must be a positive number up to 150, not {value}"
                )

    def wanted_speed(self, speed: float) -> float:
        return max(speed, 10.0) if self.cruise_speed is None else self.cruise_speed
