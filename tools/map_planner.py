"""Train and score shooting on true maps with the ego's state: the planner alone, without perception.

DATA holds trajectories.csv (scene, split, index, sample_token, x, y, yaw, at 2 Hz), and train.npz and val.npz
(`token`, and `layers` with bits for road, dividers, vehicles and pedestrians).
"""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bev.arrays import Array
from bev.cli.shared import print_table
from bev.evaluation.plan_scores import PlannerComparison
from bev.geometry.footprint import Footprint, headings_along
from bev.geometry.grid import Grid
from bev.io.configs import override
from bev.liftsplat.config import Config
from bev.liftsplat.shoot import MOTION_FEATURES, Shoot, describe_motion
from bev.nn.unet import PlainEncoder, UNet, conv_block
from bev.planning.driven import DrivenPaths, known
from bev.planning.templates import cluster_templates, nearest_templates
from bev.structures.classes import class_table
from bev.training.config import TrainConfig
from bev.training.loop import fit
from bev.training.run import Run
from bev.training.task import Task

# The ego origin is the centre of cell (99, 99) of these maps, a quarter of a metre from where our grid has it.
MAP_GRID = Grid((-49.75, 50.25), (-49.75, 50.25))
# The network sees the part that paths reach; its 127 columns mirror exactly about the ego.
CROP, CROP_GRID = np.s_[..., 88:, 36:163], Grid((-5.75, 50.25), (-31.75, 31.75))
LAYERS, COST_MAPS, CONTEXT = ("drivable", "lane", "vehicle", "pedestrian"), 5, 17
BLIND_PER_MAP = 6  # keyframes without a map, which are cheap and train the prior, for each one with


class Batch(NamedTuple):
    layers: Tensor
    ego_states: Tensor
    futures: Tensor
    blind_states: Tensor
    blind_futures: Tensor


def unpack(bits: Array) -> Array:
    return np.stack([(bits >> bit) & 1 for bit in range(len(LAYERS))], axis=-3)


class MapPlanner(nn.Module):
    """A cost map for each second, and a summary of the road ahead that shifts the motion prior."""

    places: Tensor

    def __init__(self, templates: Array) -> None:
        super().__init__()
        self.unet = UNet(PlainEncoder(len(LAYERS) + 4, (16, 32, 48, 48)), (16, 32, 48))
        self.motion = nn.Linear(MOTION_FEATURES, 16)
        self.mix = conv_block(16, 32, 1)
        self.head = nn.Conv2d(32, 4 * COST_MAPS, 1)
        self.direct = nn.Conv2d(len(LAYERS), COST_MAPS, 1)
        self.summary = nn.Sequential(
            nn.Flatten(), nn.Dropout(0.3), nn.Linear(16 * 7 * 3, CONTEXT - 1), nn.Tanh()
        )
        self.shoot = Shoot(len(templates), CROP_GRID, CONTEXT)
        self.shoot.use(templates)
        self.register_buffer(
            "places", torch.from_numpy(CROP_GRID.centres()).float().permute(2, 0, 1)
        )

    def forward(self, layers: Tensor, ego_states: Tensor) -> Tensor:
        layers, count = layers.float(), len(layers)
        speed = ego_states[:, 0, None, None, None].clamp(min=0)
        seconds_away = (self.places.norm(dim=0) / (speed + 1)).clamp(max=8) / 4 - 1
        hints = (
            self.places.expand(count, -1, -1, -1) / 25,
            seconds_away,
            speed.expand_as(seconds_away) / 5 - 1,
        )
        x = self.unet(
            torch.cat([layers, *hints], dim=1).contiguous(memory_format=torch.channels_last)
        )
        ahead = functional.avg_pool2d(x[:, :, :, 20:44], 8)
        x = self.mix(x + self.motion(describe_motion(ego_states))[..., None, None])
        cost = (functional.pixel_shuffle(self.head(x), 2)[..., :-1] + self.direct(layers)).sigmoid()
        return self.shoot(
            cost, ego_states, context=functional.pad(self.summary(ahead), (0, 1), value=1.0)
        )

    def blind(self, ego_states: Tensor) -> Tensor:
        return (
            self.shoot.prior(
                ego_states, self.shoot.shapes, ego_states.new_zeros(len(ego_states), CONTEXT)
            )
            + self.shoot.bias
        )


class PlanningTask(Task):
    network: MapPlanner

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        network = self.network
        return {
            "plan": self._loss(network(batch.layers, batch.ego_states), batch.futures),
            "blind": self._loss(network.blind(batch.blind_states), batch.blind_futures),
        }

    def _loss(self, scores: Tensor, futures: Tensor) -> Tensor:
        """Templates nearly as close as the nearest share its label, which a few thousand maps need."""
        squares = torch.cdist(futures.flatten(1), self.network.shoot.templates.flatten(1)).square()
        nearest = squares.min(dim=1, keepdim=True)[0]
        return functional.cross_entropy(scores, (-squares / (0.7 * nearest + 1e-3)).softmax(dim=1))


class Keyframes:
    def __init__(self, maps: Array, rows: Array, blind_rows: Array, driven: DrivenPaths) -> None:
        self.maps, self.rows, self.blind_rows, self.driven = maps, rows, blind_rows, driven

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, position: int, rng: np.random.Generator) -> tuple[Array, ...]:
        rows = np.append(self.rows[position], rng.choice(self.blind_rows, BLIND_PER_MAP))
        side = rng.choice(
            [-1, 1]
        )  # nuScenes drives on the right in Boston and on the left in Singapore
        states, futures = (
            self.driven.ego_states[rows] * (1, 1, side),
            self.driven.futures[rows] * (1, side),
        )
        return (
            unpack(self.maps[position][CROP])[None, ..., ::side],
            states[:1],
            futures[:1],
            states[1:],
            futures[1:],
        )

    def collate(self, samples: Sequence[tuple[Array, ...]]) -> Batch:
        return Batch(
            *(
                torch.from_numpy(np.concatenate(parts)).float()
                for parts in zip(*samples, strict=True)
            )
        )


@torch.no_grad()
def score(network: MapPlanner, keyframes: Keyframes, frequencies: Array) -> None:
    templates = network.eval().shoot.templates.numpy()
    poses = np.array([np.column_stack([path, headings_along(path)]) for path in templates])
    body_cells = MAP_GRID.cells(Footprint().cover(poses, MAP_GRID.cell / 2)).reshape(
        len(templates), -1
    )
    comparison = PlannerComparison(templates, MAP_GRID)
    for bits, row in zip(keyframes.maps, keyframes.rows, strict=True):
        layers, state = unpack(bits), keyframes.driven.ego_states[row]
        states = torch.from_numpy(state[None]).float()
        scores = network(torch.from_numpy(layers[CROP][None]), states)[0].numpy()
        # The first choice is the likeliest template whose footprint stays on the road.
        road, order, vetted = np.append(layers[0], 1), np.argsort(-scores), scores.copy()
        vetted[next((index for index in order if road[body_cells[index]].all()), order[0])] = np.inf
        rankings = {
            "planner": vetted,
            "unvetted": scores,
            "ego_state_only": network.blind(states)[0].numpy(),
            "most_frequent": frequencies,
        }
        comparison.add(
            rankings,
            state,
            keyframes.driven.futures[row],
            dict(zip(class_table(LAYERS), layers, strict=True)),
        )
    report = comparison.report()
    print_table(f"{report['frames']} keyframes", report["scores"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("overrides", nargs="*", help="key=value, as in train.steps=100")
    parser.add_argument(
        "--tune", action="store_true", help="score on a fifth of the training scenes, held out"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    with (options.data / "trajectories.csv").open(newline="") as stream:
        log = list(csv.DictReader(stream))
    scenes, splits, tokens = (
        np.array([row[key] for row in log]) for key in ("scene", "split", "sample_token")
    )
    numbers = np.array([[float(row[key]) for key in ("index", "x", "y", "yaw")] for row in log])
    driven, row_of = (
        DrivenPaths.of(numbers[:, 0] / 2, numbers[:, 1:], scenes),
        {token: row for row, token in enumerate(tokens)},
    )
    scored = (
        np.isin(scenes, np.unique(scenes[splits == "train"])[::5])
        if options.tune
        else splits == "val"
    )
    training = (splits == "train") & ~scored

    def keyframes(file: str, chosen: Array) -> Keyframes:
        with np.load(options.data / file) as stored:
            rows, usable = (
                np.array([row_of[token] for token in stored["token"]]),
                chosen & driven.complete,
            )
            return Keyframes(
                stored["layers"][usable[rows]], rows[usable[rows]], np.flatnonzero(usable), driven
            )

    paths = driven.futures[training & known(driven.futures)]
    templates = cluster_templates(paths, 1000, options.seed)
    torch.manual_seed(options.seed)
    network = MapPlanner(templates)
    defaults = Config(
        options.seed,
        train=TrainConfig(
            steps=1100, batch_size=32, device_batch=32, learning_rate=4e-3, weight_decay=0.1
        ),
    )
    print(
        fit(
            PlanningTask(network),
            keyframes("train.npz", training),
            override(defaults, options.overrides),
            Run(options.out),
            {},
        )
    )
    frequencies = (
        np.bincount(nearest_templates(paths, templates), minlength=len(templates))
        - np.arange(len(templates)) * 1e-6
    )
    score(network.cpu(), keyframes("train.npz" if options.tune else "val.npz", scored), frequencies)


if __name__ == "__main__":
    main()
