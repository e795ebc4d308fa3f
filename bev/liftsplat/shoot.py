"""Shoot (section 3.3 of the paper): planning as a choice among K template trajectories.

A template's cost is the sum of the cost map c under its waypoints, and the planner is the
Boltzmann distribution over those costs:

    p(template k) = softmax_k( prior_k - sum over (x, y) in template k of c(x, y) )

It is trained by cross-entropy against the template that is nearest to the driven path. The paper
has no prior. Ours says how well each template continues the ego's motion, which no single frame
of images shows.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.arrays import Array
from bev.geometry.grid import Grid
from bev.nn.losses import masked_mean
from bev.planning.driven import TIMES

MOTION_FEATURES = 7
_TYPICAL_SPEED = 5  # m/s
_YAW_RATE_GAIN = 5  # s/rad
_MOVING_GAIN = 2  # s/m
_TURNING_GAIN = 30  # s/rad

# A path's shape is its coefficients, in metres, in an orthogonal basis of polynomials in time.
_FORWARD_TERMS = 3  # t, t^2 and t^3
_LEFTWARD_TERMS = 2  # t and t^2
_SHAPE_SIZE = _FORWARD_TERMS + _LEFTWARD_TERMS
_SHAPE_SPREAD = (3.0, 1.0, 0.3, 1.0, 0.3)  # metres: the usual size of each coefficient's scatter

_MODE_PARAMETERS = (_SHAPE_SIZE, _SHAPE_SIZE, 1)  # a mode's offset, log width and log weight
_LARGEST_LOG_WIDTH = 4  # either way from the spread
_DEGREES_OF_FREEDOM = 7  # of each mode's Student's t

# A template's bias starts as the logarithm of the volume of shapes that it stands for.
_NEIGHBOURS = 4  # itself included
_LEAST_SPACING = 0.05  # metres
_VOLUME_EXPONENT = 1.5

_COST_BEYOND_GRID = 1.0  # of a waypoint: as much as any cell can cost


def _polynomial_basis() -> Array:
    """(waypoints, 3). Each polynomial ends positive; a path along it has its coefficient as RMS."""
    powers = TIMES[:, None] ** np.arange(1, _FORWARD_TERMS + 1)
    orthonormal, _ = np.linalg.qr(powers)
    return orthonormal / len(TIMES) ** 0.5 * np.sign(orthonormal[-1])


_BASIS = _polynomial_basis()
_SHAPE_PER_SPEED = float(TIMES @ _BASIS[:, 0])  # the first coefficient of a steady 1 m/s


class Shoot(nn.Module):
    """Scores `count` templates on a cost map. Give them with `use` before training.

    `context` is the number of further features that the motion prior reads.
    """

    templates: Tensor  # (templates, waypoints, 2) metres, in the ego frame
    shapes: Tensor  # (templates, 5)

    def __init__(self, count: int, grid: Grid, context: int = 0) -> None:
        super().__init__()
        self.grid = grid
        self.prior = MotionPrior(context)
        self.bias = nn.Parameter(torch.zeros(count))
        self.register_buffer("templates", torch.zeros(count, len(TIMES), 2))
        self.register_buffer("shapes", torch.zeros(count, _SHAPE_SIZE))

    @torch.no_grad()
    def use(self, templates: Array) -> None:
        """Take these (templates, waypoints, 2) paths, and reset the bias to suit them."""
        self.templates.copy_(torch.from_numpy(templates))
        self.shapes.copy_(torch.from_numpy(_shapes_of(templates)))
        # A template far from its neighbours stands for more paths.
        distances = torch.cdist(self.shapes, self.shapes).sort().values
        spacing = distances[:, :_NEIGHBOURS].mean(dim=1)
        self.bias.copy_(_VOLUME_EXPONENT * (spacing + _LEAST_SPACING).log())

    def forward(
        self,
        cost: Tensor,
        ego_states: Tensor,
        grid_from_ego: Tensor | None = None,
        context: Tensor | None = None,
    ) -> Tensor:
        """(frames, templates) logits.

        Args:
            cost: (frames, maps, rows, columns). Each map serves an equal part of the horizon.
            ego_states: (frames, 3): speed, acceleration and yaw rate, NaN where unknown.
            grid_from_ego: (frames, 2, 2), where augmentation has turned or mirrored the grid.
            context: (frames, context) features for the motion prior.
        """
        with torch.autocast(cost.device.type, enabled=False):
            prior = self.prior(ego_states, self.shapes, context) + self.bias
            return prior - self.path_costs(cost.float(), grid_from_ego)

    def path_costs(self, cost: Tensor, grid_from_ego: Tensor | None = None) -> Tensor:
        """(frames, templates): the sum of the cost under each template's waypoints."""
        frames, maps, rows, columns = cost.shape
        if grid_from_ego is None:
            paths = self.templates[None]
        else:
            paths = self.templates @ grid_from_ego[:, None].mT  # (frames, templates, waypoints, 2)

        row = ((paths[..., 0] - self.grid.x[0]) / self.grid.cell).floor()
        column = ((paths[..., 1] - self.grid.y[0]) / self.grid.cell).floor()
        inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        map_of_waypoint = torch.arange(len(TIMES), device=cost.device) * maps // len(TIMES)
        cells = (map_of_waypoint * rows + row.long()) * columns + column.long()
        cells = cells * inside  # a waypoint beyond the grid reads cell 0, and is then replaced

        costs = cost.flatten(1).gather(1, cells.flatten(1).expand(frames, -1))
        costs = costs.unflatten(1, (-1, len(TIMES)))  # (frames, templates, waypoints)
        return torch.where(inside, costs, _COST_BEYOND_GRID).sum(dim=2)

    def loss(self, scores: Tensor, futures: Tensor) -> Tensor:
        """Cross-entropy on the template nearest each driven path, over the frames that have one.

        Args:
            scores: (frames, templates) logits.
            futures: (frames, waypoints, 2) metres in the ego frame, NaN where unknown.
        """
        known = ~futures.isnan().flatten(1).any(dim=1)
        with torch.autocast(scores.device.type, enabled=False):
            distances = torch.cdist(futures.nan_to_num().flatten(1), self.templates.flatten(1))
        nearest = distances.argmin(dim=1)
        return masked_mean(functional.cross_entropy(scores, nearest, reduction="none"), known)


class MotionPrior(nn.Module):
    """A mixture of Student's t over path shapes, so that similar templates share what is learned.

    For a shape s of d = 5 numbers, and v degrees of freedom, up to a constant:

        p(s) = sum over modes of  weight / prod(width) * (1 + q / v) ^ (-(v + d) / 2)
        q    = sum( ((s - mean) / width) ^ 2 )

    A small network gives each mode's weight, its widths, and the offset of its mean from the shape
    of driving straight on at the present speed.
    """

    spread: Tensor

    def __init__(self, context: int = 0, modes: int = 6, width: int = 128) -> None:
        super().__init__()
        self.mixture = nn.Sequential(
            nn.Linear(MOTION_FEATURES + context, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, modes * sum(_MODE_PARAMETERS)),
        )
        self.register_buffer("spread", torch.tensor(_SHAPE_SPREAD), persistent=False)

    def forward(self, ego_states: Tensor, shapes: Tensor, context: Tensor | None = None) -> Tensor:
        """(frames, templates) log-densities at the templates' (templates, 5) shapes."""
        motion = describe_motion(ego_states)
        features = motion if context is None else torch.cat([motion, context], dim=1)
        modes = self.mixture(features).unflatten(1, (-1, sum(_MODE_PARAMETERS)))
        offsets, log_widths, log_weights = modes.split(_MODE_PARAMETERS, dim=2)

        speed = motion[:, :1] * _TYPICAL_SPEED
        straight_on = functional.pad(speed * _SHAPE_PER_SPEED, (0, _SHAPE_SIZE - 1))  # (frames, 5)
        means = straight_on[:, None] + offsets * self.spread  # (frames, modes, 5)
        log_widths = log_widths.clamp(-_LARGEST_LOG_WIDTH, _LARGEST_LOG_WIDTH) + self.spread.log()

        squares = _squared_distances(shapes, means, log_widths)  # (frames, modes, templates)
        exponent = (_DEGREES_OF_FREEDOM + _SHAPE_SIZE) / 2
        log_peaks = log_weights - log_widths.sum(dim=2, keepdim=True)
        log_densities = log_peaks - exponent * (1 + squares / _DEGREES_OF_FREEDOM).log()
        return log_densities.logsumexp(dim=1)


def describe_motion(ego_states: Tensor) -> Tensor:
    """(frames, 3), NaN where unknown -> (frames, MOTION_FEATURES), each of about unit size."""
    known = (ego_states == ego_states).all(dim=1)  # NaN alone differs from itself
    speed, acceleration, yaw_rate = torch.where(known[:, None], ego_states, 0.0).unbind(dim=1)
    features = [
        speed / _TYPICAL_SPEED,
        acceleration,
        yaw_rate * _YAW_RATE_GAIN,
        speed * yaw_rate,  # the lateral acceleration
        torch.tanh(speed * _MOVING_GAIN),  # tells creeping from standing
        torch.tanh(yaw_rate * _TURNING_GAIN),  # tells a slight turn from none
        1 - known.float(),
    ]
    return torch.stack(features, dim=1)


def _shapes_of(paths: Array) -> Array:
    """(paths, waypoints, 2) -> (paths, 5)."""
    forward = paths[..., 0] @ _BASIS
    leftward = paths[..., 1] @ _BASIS[:, :_LEFTWARD_TERMS]
    return np.hstack([forward, leftward])


def _squared_distances(shapes: Tensor, means: Tensor, log_widths: Tensor) -> Tensor:
    """q, multiplied out, so that no (frames, modes, templates, 5) tensor is made."""
    precisions = (-2 * log_widths).exp()
    shape_terms = precisions @ shapes.square().T
    cross_terms = 2 * (precisions * means) @ shapes.T
    mean_terms = (precisions * means.square()).sum(dim=2, keepdim=True)
    return (shape_terms - cross_terms + mean_terms).clamp(min=0)
