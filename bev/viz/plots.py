"""Charts, as RGB pictures. Matplotlib is imported on use: a board that predicts does without it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bev.arrays import Array
from bev.viz.maps import colour_of
from bev.viz.panels import Colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For series that are not classes: Okabe and Ito's palette, which colour-blind readers tell apart.
SERIES_COLOURS: tuple[Colour, ...] = (
    (0, 114, 178),
    (230, 159, 0),
    (204, 121, 167),
    (0, 158, 115),
    (213, 94, 0),
    (86, 180, 233),
    (0, 0, 0),
)
_GROUP_WIDTH = 0.85  # of the distance between two groups of bars
_NARROWEST_BARS = 5.5  # inches
_INCHES_PER_BAR = 0.26
_LEGEND_INCHES = 2.0
_BARS_HEIGHT = 3.2  # inches
_LONGEST_NAME = 28  # letters; a longer one would squeeze the axes away


def draw_bars(
    groups: Mapping[str, Mapping[str, float]],
    y_label: str,
    colours: Mapping[str, Colour] | None = None,
) -> Array:
    """A bar for each series in each group. Without `colours`, the series are classes."""
    series = list(dict.fromkeys(name for group in groups.values() for name in group))
    bar_width = _GROUP_WIDTH / max(len(series), 1)

    def plot(axes: "Axes") -> None:
        drawn = []
        for place, name in enumerate(series):
            offset = (place - (len(series) - 1) / 2) * bar_width
            heights = [group.get(name, np.nan) for group in groups.values()]
            colour = _unit_rgb(colours[name] if colours else colour_of(name))
            bars = axes.bar(np.arange(len(groups)) + offset, heights, bar_width, color=colour)
            axes.bar_label(bars, fmt="%.2f", fontsize=6)
            drawn.append(bars)
        axes.set_xticks(range(len(groups)), _shortened(list(groups)), fontsize=7, rotation=15)
        axes.set_xlim(-0.5, len(groups) - 0.5)
        axes.set_ylabel(y_label)
        _legend(axes, drawn, series)

    width = max(_NARROWEST_BARS, _INCHES_PER_BAR * len(groups) * len(series) + _LEGEND_INCHES)
    return _chart(plot, (width, _BARS_HEIGHT))


def draw_lines(
    x: Array, lines: Mapping[str, Array], x_label: str, y_label: str, inches: tuple[float, float]
) -> Array:
    """A line over `x` for each series, in `SERIES_COLOURS`. NaN leaves a gap."""
    colours = series_colours(list(lines))

    def plot(axes: "Axes") -> None:
        drawn = []
        for name, values in lines.items():
            colour = _unit_rgb(colours[name])
            drawn += axes.plot(x, values, color=colour, linewidth=1, marker=".", markersize=3)
        axes.set_xlabel(x_label)
        axes.set_ylabel(y_label)
        axes.set_ylim(bottom=0)
        axes.locator_params("x", integer=True)
        _legend(axes, drawn, list(lines))

    return _chart(plot, inches)


def series_colours(names: Sequence[str]) -> dict[str, Colour]:
    return {name: SERIES_COLOURS[place % len(SERIES_COLOURS)] for place, name in enumerate(names)}


def _chart(plot: Callable[["Axes"], None], inches: tuple[float, float]) -> Array:
    from matplotlib import rc_context
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    # A name with dollars in it stays text.
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(inches, layout="constrained")
        canvas = FigureCanvasAgg(figure)
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        plot(axes)
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _legend(axes: "Axes", drawn: Sequence, names: Sequence[str]) -> None:
    axes.legend(drawn, _shortened(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _shortened(names: Sequence[str]) -> list[str]:
    return [name if len(name) <= _LONGEST_NAME else f"...{name[-_LONGEST_NAME:]}" for name in names]


def _unit_rgb(colour: Colour) -> Array:
    return np.array(colour) / 255
