"""Train and score shooting on true maps with the ego's state: the planner without perception.

DATA holds trajectories.csv (scene, split, index, sample_token, x, y, yaw, at 2 Hz), and train.npz
and val.npz (`token`, and `layers` with bits for road, dividers, vehicles and pedestrians).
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
from bev.evaluation.plan_scores import PlannerComparison, stays_on, swept_points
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

# The ego is at the centre of cell (99, 99) of these maps, 0.25 m from where our grid has it.
MAP_GRID = Grid((-49.75, 50.25), (-49.75, 50.25))
# The network sees the part that paths reach; its 127 columns mirror exactly about the ego.
CROP = np.s_[..., 88:, 36:163]
CROP_GRID = Grid((-5.75, 50.25), (-31.75, 31.75))
LAYERS = ("drivable", "lane", "vehicle", "pedestrian")
KEYFRAME_RATE = 2  # Hz

TEMPLATES = 1000
COST_MAPS = 5  # one for each second
CONTEXT = 17  # the summary of the road ahead, and a 1 that says that there is a map
HINTS = 4  # x, y, the time to reach the cell, and the speed
ROAD_AHEAD = np.s_[..., 20:44]  # of the U-Net's columns: 12 m to each side
BLIND_PER_MAP = 6  # keyframes without a map, which are cheap and train the prior, for each one with
LABEL_WIDTH = 0.7  # of the soft label, as a share of the nearest template's squared distance
TUNING_STEP = 5  # every fifth training scene is held out by --tune
SCHEDULE = TrainConfig(
    steps=1100, batch_size=32, device_batch=32, learning_rate=4e-3, weight_decay=0.1
)


class Batch(NamedTuple):
    layers: Tensor  # (frames, layers, rows, columns)
    ego_states: Tensor  # (frames, 3)
    futures: Tensor  # (frames, waypoints, 2)
    blind_states: Tensor  # the same two, for keyframes without a map
    blind_futures: Tensor


def unpack(bits: Array) -> Array:
    """(rows, columns) -> (layers, rows, columns) of 0 and 1."""
    return np.stack([(bits >> bit) & 1 for bit in range(len(LAYERS))], axis=-3)


class MapPlanner(nn.Module):
    """A cost map for each second, and a summary of the road ahead that shifts the motion prior."""

    places: Tensor  # (2, rows, columns) metres

    def __init__(self, templates: Array) -> None:
        super().__init__()
        self.unet = UNet(PlainEncoder(len(LAYERS) + HINTS, (16, 32, 48, 48)), (16, 32, 48))
        self.motion = nn.Linear(MOTION_FEATURES, 16)
        self.mix = conv_block(16, 32, 1)
        self.head = nn.Conv2d(32, 4 * COST_MAPS, 1)
        self.direct = nn.Conv2d(len(LAYERS), COST_MAPS, 1)
        self.summary = nn.Sequential(
            nn.Flatten(), nn.Dropout(0.3), nn.Linear(16 * 7 * 3, CONTEXT - 1), nn.Tanh()
        )
        self.shoot = Shoot(len(templates), CROP_GRID, CONTEXT)
        self.shoot.use(templates)
        places = torch.from_numpy(CROP_GRID.centres()).float().permute(2, 0, 1)
        self.register_buffer("places", places)

    def forward(self, layers: Tensor, ego_states: Tensor) -> Tensor:
        """-> (frames, templates) logits."""
        layers = layers.float()
        inputs = torch.cat([layers, self._hints(ego_states)], dim=1)
        # (frames, 16, rows / 2, columns / 2)
        features = self.unet(inputs.contiguous(memory_format=torch.channels_last))

        ahead = functional.avg_pool2d(features[ROAD_AHEAD], 8)  # (frames, 16, 7, 3)
        context = functional.pad(self.summary(ahead), (0, 1), value=1.0)

        motion = self.motion(describe_motion(ego_states))[..., None, None]
        logits = functional.pixel_shuffle(self.head(self.mix(features + motion)), 2)[..., :-1]
        cost = (logits + self.direct(layers)).sigmoid()  # (frames, COST_MAPS, rows, columns)
        return self.shoot(cost, ego_states, context=context)

    def blind(self, ego_states: Tensor) -> Tensor:
        """-> (frames, templates) logits of the motion prior alone."""
        no_map = ego_states.new_zeros(len(ego_states), CONTEXT)
        return self.shoot.prior(ego_states, self.shoot.shapes, no_map) + self.shoot.bias

    def _hints(self, ego_states: Tensor) -> Tensor:
        """(frames, HINTS, rows, columns), each scaled to about -1 to 1."""
        speed = ego_states[:, 0, None, None, None].clamp(min=0)
        seconds_away = (self.places.norm(dim=0) / (speed + 1)).clamp(max=8)
        places = self.places.expand(len(ego_states), -1, -1, -1)
        speeds = speed.expand_as(seconds_away)
        return torch.cat([places / 25, seconds_away / 4 - 1, speeds / 5 - 1], dim=1)


class PlanningTask(Task):
    network: MapPlanner

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {
            "plan": self._loss(self.network(batch.layers, batch.ego_states), batch.futures),
            "blind": self._loss(self.network.blind(batch.blind_states), batch.blind_futures),
        }

    def _loss(self, scores: Tensor, futures: Tensor) -> Tensor:
        """Templates nearly as close as the nearest share its label, as so few maps need."""
        squares = torch.cdist(futures.flatten(1), self.network.shoot.templates.flatten(1)).square()
        nearest = squares.amin(dim=1, keepdim=True)
        soft_labels = (-squares / (LABEL_WIDTH * nearest + 1e-3)).softmax(dim=1)
        return functional.cross_entropy(scores, soft_labels)


class DrivingLog:
    """trajectories.csv: a row for each keyframe, whether or not it has a map."""

    def __init__(self, path: Path) -> None:
        with path.open(newline="") as stream:
            rows = list(csv.DictReader(stream))

        def column(key: str, kind: type = str) -> Array:
            return np.array([kind(row[key]) for row in rows])

        self.scenes = column("scene")
        self.splits = column("split")
        self.row_of = {token: row for row, token in enumerate(column("sample_token"))}
        poses = np.column_stack([column(key, float) for key in ("x", "y", "yaw")])
        self.driven = DrivenPaths.of(column("index", float) / KEYFRAME_RATE, poses, self.scenes)


class Keyframes:
    """The maps in `path` whose rows of the log are `chosen`, and have a past and a future."""

    def __init__(self, path: Path, log: DrivingLog, chosen: Array) -> None:
        usable = chosen & log.driven.complete
        with np.load(path) as stored:
            rows = np.array([log.row_of[token] for token in stored["token"]])
            self.maps = stored["layers"][usable[rows]]
        self.rows = rows[usable[rows]]
        self.blind_rows = np.flatnonzero(usable)
        self.driven = log.driven

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, position: int, rng: np.random.Generator) -> tuple[Array, ...]:
        """The fields of a `Batch`, for one map."""
        rows = np.append(self.rows[position], rng.choice(self.blind_rows, BLIND_PER_MAP))
        # Half are mirrored: nuScenes drives on the right in Boston, and on the left in Singapore.
        side = rng.choice([-1, 1])
        layers = unpack(self.maps[position][CROP])[None, ..., ::side]
        states = self.driven.ego_states[rows] * (1, 1, side)
        futures = self.driven.futures[rows] * (1, side)
        return layers, states[:1], futures[:1], states[1:], futures[1:]

    def collate(self, samples: Sequence[tuple[Array, ...]]) -> Batch:
        fields = (np.concatenate(parts) for parts in zip(*samples, strict=True))
        return Batch(*(torch.from_numpy(field).float() for field in fields))


def vetted(scores: Array, bodies: list[Array], road: Array) -> Array:
    """The scores, with the likeliest template whose footprint stays on the road put first."""
    order = np.argsort(-scores)
    on_the_road = (index for index in order if stays_on(road, bodies[index], MAP_GRID))
    scores = scores.copy()
    scores[next(on_the_road, order[0])] = np.inf
    return scores


@torch.no_grad()
def score(network: MapPlanner, keyframes: Keyframes, frequencies: Array) -> None:
    """Print the planner's scores, beside those of rankings that use no map."""
    templates = network.eval().shoot.templates.numpy()
    bodies = [swept_points(template, MAP_GRID) for template in templates]
    comparison = PlannerComparison(templates, MAP_GRID)
    for bits, row in zip(keyframes.maps, keyframes.rows, strict=True):
        layers = unpack(bits)
        ego_state = keyframes.driven.ego_states[row]
        ego_states = torch.from_numpy(ego_state[None]).float()
        scores = network(torch.from_numpy(layers[CROP][None]), ego_states)[0].numpy()
        rankings = {
            "planner": vetted(scores, bodies, road=layers[0]),
            "unvetted": scores,
            "ego_state_only": network.blind(ego_states)[0].numpy(),
            "most_frequent": frequencies,
        }
        labels = dict(zip(class_table(LAYERS), layers, strict=True))
        comparison.add(rankings, ego_state, keyframes.driven.futures[row], labels)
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

    log = DrivingLog(options.data / "trajectories.csv")
    if options.tune:
        held_out = np.unique(log.scenes[log.splits == "train"])[::TUNING_STEP]
        scored = np.isin(log.scenes, held_out)
    else:
        scored = log.splits == "val"
    training = (log.splits == "train") & ~scored

    paths = log.driven.futures[training & known(log.driven.futures)]
    templates = cluster_templates(paths, TEMPLATES, options.seed)
    torch.manual_seed(options.seed)
    network = MapPlanner(templates)
    config = override(Config(options.seed, train=SCHEDULE), options.overrides)
    samples = Keyframes(options.data / "train.npz", log, training)
    print(fit(PlanningTask(network), samples, config, Run(options.out), {}))

    counts = np.bincount(nearest_templates(paths, templates), minlength=len(templates))
    frequencies = counts - np.arange(len(templates)) * 1e-6  # without ties
    scored_maps = options.data / ("train.npz" if options.tune else "val.npz")
    score(network.cpu(), Keyframes(scored_maps, log, scored), frequencies)


if __name__ == "__main__":
    main()
