"""Shooting as a layer: templates are scored on a cost map, and by how well they continue the ego's motion."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.arrays import Array
from bev.geometry.grid import Grid
from bev.planning.driven import TIMES

# A path's shape is five numbers, in metres: its parts along t, t^2 and t^3 forward, and along t and t^2 to the left.
_BASIS = np.linalg.qr(TIMES[:, None] ** np.arange(1, 4))[0] / len(TIMES) ** 0.5
_BASIS *= np.sign(_BASIS[-1])
_SHAPE_PER_SPEED = float(TIMES @ _BASIS[:, 0])
_SHAPE_SPREAD = (3.0, 1.0, 0.3, 1.0, 0.3)
MOTION_FEATURES = 7


def describe_motion(ego_states: Tensor) -> Tensor:
    """(frames, 3), NaN where unknown -> (frames, MOTION_FEATURES)."""
    known = (ego_states == ego_states).all(dim=1)
    speed, acceleration, yaw_rate = torch.where(known[:, None], ego_states, 0.0).unbind(dim=1)
    nearly_still = torch.tanh(speed * 2), torch.tanh(yaw_rate * 30)
    return torch.stack(
        [speed / 5, acceleration, yaw_rate * 5, speed * yaw_rate, *nearly_still, 1 - known.float()],
        dim=1,
    )


class MotionPrior(nn.Module):
    """A mixture of heavy-tailed bumps over path shapes, so that similar templates share what is learned."""

    spread: Tensor

    def __init__(self, context: int = 0, modes: int = 6, width: int = 128) -> None:
        super().__init__()
        layers = (
            nn.Linear(MOTION_FEATURES + context, width),
            nn.Linear(width, width),
            nn.Linear(width, modes * 11),
        )
        self.mixture = nn.Sequential(layers[0], nn.SiLU(), layers[1], nn.SiLU(), layers[2])
        self.register_buffer("spread", torch.tensor(_SHAPE_SPREAD), persistent=False)

    def forward(self, ego_states: Tensor, shapes: Tensor, context: Tensor | None = None) -> Tensor:
        """-> (frames, templates) log-densities at the templates' (templates, 5) shapes."""
        motion = describe_motion(ego_states)
        outputs = self.mixture(motion if context is None else torch.cat([motion, context], dim=1))
        offsets, log_widths, log_weights = outputs.unflatten(1, (-1, 11)).split([5, 5, 1], dim=2)
        steady = functional.pad(motion[:, :1] * 5 * _SHAPE_PER_SPEED, (0, 4))
        means, log_widths = (
            steady[:, None] + offsets * self.spread,
            log_widths.clamp(-4, 4) + self.spread.log(),
        )
        precisions = (-2 * log_widths).exp()
        squares = precisions @ shapes.square().T - 2 * (precisions * means) @ shapes.T
        squares = (squares + (precisions * means.square()).sum(dim=2, keepdim=True)).clamp(min=0)
        return (
            log_weights - log_widths.sum(dim=2, keepdim=True) - 6 * (1 + squares / 7).log()
        ).logsumexp(dim=1)


class Shoot(nn.Module):
    templates: Tensor
    shapes: Tensor

    def __init__(self, count: int, grid: Grid, context: int = 0) -> None:
        super().__init__()
        self.grid = grid
        self.prior = MotionPrior(context)
        self.bias = nn.Parameter(torch.zeros(count))
        self.register_buffer("templates", torch.zeros(count, len(TIMES), 2))
        self.register_buffer("shapes", torch.zeros(count, 5))

    @torch.no_grad()
    def use(self, templates: Array) -> None:
        self.templates.copy_(torch.from_numpy(templates))
        self.shapes.copy_(
            torch.from_numpy(
                np.hstack([templates[..., 0] @ _BASIS, templates[..., 1] @ _BASIS[:, :2]])
            )
        )
        # A template far from its neighbours stands for more paths.
        self.bias.copy_(
            1.5 * (torch.cdist(self.shapes, self.shapes).sort()[0][:, :4].mean(dim=1) + 0.05).log()
        )

    def forward(
        self,
        cost: Tensor,
        ego_states: Tensor,
        grid_from_ego: Tensor | None = None,
        context: Tensor | None = None,
    ) -> Tensor:
        """-> (frames, templates) logits. `cost` is (frames, maps, rows, columns); its maps share out the horizon."""
        with torch.autocast(cost.device.type, enabled=False):
            prior = self.prior(ego_states, self.shapes, context) + self.bias
            return prior - self.path_costs(cost.float(), grid_from_ego)

    def path_costs(self, cost: Tensor, grid_from_ego: Tensor | None = None) -> Tensor:
        """Beyond the grid, a waypoint costs 1: as much as any cell can."""
        frames, maps, rows, columns = cost.shape
        paths = (
            self.templates[None]
            if grid_from_ego is None
            else self.templates @ grid_from_ego[:, None].mT
        )
        row, column = (
            ((paths[..., axis] - low) / self.grid.cell).floor()
            for axis, low in enumerate((self.grid.x[0], self.grid.y[0]))
        )
        inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        layer = torch.arange(len(TIMES), device=cost.device) * maps // len(TIMES)
        cells = ((layer * rows + row.long()) * columns + column.long()) * inside
        under = (
            cost.flatten(1)
            .gather(1, cells.flatten(1).expand(frames, -1))
            .unflatten(1, (-1, len(TIMES)))
        )
        return torch.where(inside, under, 1.0).sum(dim=2)

    def loss(self, scores: Tensor, futures: Tensor) -> Tensor:
        """Cross-entropy on the template nearest each driven path, over the frames that have one."""
        known = ~futures.isnan().flatten(1).any(dim=1)
        with torch.autocast(scores.device.type, enabled=False):
            nearest = torch.cdist(
                futures.nan_to_num().flatten(1), self.templates.flatten(1)
            ).argmin(dim=1)
        return (
            functional.cross_entropy(scores, nearest, reduction="none") * known
        ).sum() / known.sum().clamp(min=1)
