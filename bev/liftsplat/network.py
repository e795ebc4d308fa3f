"""The network of Philion and Fidler, "Lift, Splat, Shoot" (2020), from camera views to maps.

Section  Step                                                          File
3.1      Each camera becomes one or more upright virtual cameras       virtual_cameras.py
3.1      Lift: a depth distribution and a feature for each pixel       lift.py, paper_lift.py
3.1      Each frustum pixel is unprojected to a ray                    virtual_cameras.py
3.2      The cell that each point along each ray falls in              frustum.py
3.2, 4.2 Splat: each pillar sums depth probability times feature       splat.py
4.1      Decode: a network on the grid                                 decode.py
4.1      Heads: the classes and the cost map, with their losses        heads.py
3.3      Shoot: template trajectories are scored on the cost map       shoot.py

`parts.py` puts a network together, from our parts or the user's. `reference.py` has the frustum
and the splat in their plainest form.
"""

from collections.abc import Mapping
from typing import NamedTuple, cast

from torch import Tensor, nn

from bev.errors import InputError
from bev.geometry.grid import Grid
from bev.liftsplat.column_splat import column_splat
from bev.liftsplat.heads import MAP, PLAN, Ego, Head, PlanHead, Tensors
from bev.liftsplat.lift import Lift
from bev.liftsplat.shoot import Shoot
from bev.liftsplat.splat import Table, splat

LIFT = "lift"  # among the outputs, beside each head's name
_OUR_OUTPUTS = ("probs", "cost", "template_scores")


class ColumnTable(NamedTuple):
    """The splat's table in the form that an export takes; see `columns.py`."""

    slot_points: Tensor
    shared_slots: Tensor
    cell_sources: Tensor


class Views(NamedTuple):
    """The views of a batch of frames, one after another. The table knows whose each is."""

    images: Tensor  # (views, height, width, 3) RGB uint8
    ray_features: Tensor  # (views, rows, columns, 3): see `VirtualCamera.ray_features`
    table: Table | ColumnTable  # each point's cell, made in NumPy by `FrustumGeometry`
    ego: Ego | None = None


class LiftSplat(nn.Module):
    """A lift, the splat, a decoder and named heads.

    The decoder ends in one projection for all heads, and each head reads its own channels of it,
    in their order.
    """

    def __init__(
        self, lift: Lift, decoder: nn.Module, heads: Mapping[str, Head], grid: Grid, pooling: str
    ) -> None:
        super().__init__()
        self.normalise = lift.normalisation()
        self.lift = lift
        self.decoder = decoder
        self.heads = nn.ModuleDict(heads)
        self.grid = grid
        self.pooling = pooling

    def forward(self, views: Views) -> dict[str, Tensors]:
        """The named outputs of the lift, and of each head under its name."""
        images = self.normalise(views.images)  # (views, 3, height, width)

        # Lift. Pixel p has a distribution alpha over D depths and a feature c; the point at its
        # depth d has the feature alpha_d * c (equation 1). `fast` scales alpha by a pixel's area.
        lifted = self.lift(images, views.ray_features.movedim(3, 1))
        depth_logits = lifted["depth_logits"].movedim(1, 3)  # (views, rows, columns, D)
        alpha = self.lift.point_weights(depth_logits, axis=3)
        features = lifted["features"].movedim(1, 3)  # (views, rows, columns, C)

        # Splat. A pillar is the sum of alpha_d * c over the points in its cell.
        pillars = self.splat(alpha, features, views.table)  # (frames, C, grid rows, grid columns)

        # Decode, and let each head read its channels. The head `plan` shoots.
        maps = self.decoder(pillars).float()
        outputs = {LIFT: lifted}
        first = 0
        for name, head in self.named_heads().items():
            outputs[name] = head(maps[:, first : first + head.channels], views.ego)
            first += head.channels
        return outputs

    def splat(self, alpha: Tensor, features: Tensor, table: Table | ColumnTable) -> Tensor:
        """The product is summed as it is formed, so the point cloud is never built."""
        if isinstance(table, ColumnTable):
            cells = column_splat(alpha, features, *table)
        else:
            cells = splat(alpha.flatten(0, 2), features.flatten(0, 2), table, self.pooling)
        return cells.reshape(-1, *self.grid.shape, cells.shape[1]).permute(0, 3, 1, 2)

    def predict(self, views: Views) -> Tensors:
        """What the heads decode for the first frame: the arrays of a result, and of an export."""
        outputs = self(views)
        decoded: Tensors = {}
        for name, head in self.named_heads().items():
            for key, batch in head.decode(outputs[name]).items():
                if key in decoded or (key in _OUR_OUTPUTS and name not in (MAP, PLAN)):
                    raise InputError(f"head '{name}': the output name '{key}' is taken")
                decoded[key] = batch[0]
        return decoded

    def named_heads(self) -> dict[str, Head]:
        return cast(dict[str, Head], dict(self.heads))

    @property
    def shoot(self) -> Shoot | None:
        """The layer that scores the templates, if the network plans."""
        return cast(PlanHead, self.heads[PLAN]).shoot if PLAN in self.heads else None
