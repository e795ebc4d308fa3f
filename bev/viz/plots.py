"""Charts."""

from collections.abc import Mapping

import numpy as np

from bev.arrays import Array
from bev.viz.maps import colour_of


def draw_bars(groups: Mapping[str, Mapping[str, float]], title: str) -> Array:
    """An RGB picture with a bar for each class in each group."""
    # Imported here: a board that only predicts does without Matplotlib.
    from matplotlib import rc_context
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    classes = list(dict.fromkeys(name for group in groups.values() for name in group))
    with rc_context({"text.parse_math": False}):  # a name with dollars in it stays text
        canvas = FigureCanvasAgg(
            figure := Figure((max(6.5, 1.3 * len(groups) + 2), 3.6), layout="constrained")
        )
        axes, width, drawn = figure.subplots(), 0.85 / max(len(classes), 1), []
        for place, name in enumerate(classes):
            positions = np.arange(len(groups)) + (place - (len(classes) - 1) / 2) * width
            heights = [group.get(name, np.nan) for group in groups.values()]
            drawn.append(axes.bar(positions, heights, width, color=np.array(colour_of(name)) / 255))
            axes.bar_label(drawn[-1], fmt="%.2f", fontsize=6)
        axes.set_xticks(range(len(groups)), list(groups), fontsize=8, rotation=12)
        axes.set_ylabel(title)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(drawn, classes, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
