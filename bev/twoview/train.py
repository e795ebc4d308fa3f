"""What the training of stereo and of flow share."""

from collections.abc import Sequence, Sized
from pathlib import Path

from bev.errors import notice


def announce_sets(roots: Sequence[Path], sets: Sequence[Sized]) -> str:
    """Tell the user what is trained on, and return the same words for the model's metadata."""
    text = "; ".join(
        f"{root.resolve().name}, {len(pairs)} pairs"
        for root, pairs in zip(roots, sets, strict=True)
    )
    notice(f"Training on {text}.")
    return text
