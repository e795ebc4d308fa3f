"""Planning on any map, without PyTorch."""

from bev.geometry.footprint import Footprint
from bev.planning.clearance import Clearance
from bev.planning.costs import Weights
from bev.planning.free_space import Blockage
from bev.planning.layers import Layers
from bev.planning.planner import Plan, Planner, Trajectory
from bev.planning.ros import occupancy_grid, save_nav2_map
from bev.planning.templates import shoot
from bev.planning.vehicle import Vehicle

__all__ = [
    "Blockage",
    "Clearance",
    "Footprint",
    "Layers",
    "Plan",
    "Planner",
    "Trajectory",
    "Vehicle",
    "Weights",
    "occupancy_grid",
    "save_nav2_map",
    "shoot",
]
