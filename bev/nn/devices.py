"""Where a network runs."""

import torch

from bev.ranks import local_rank


def pick_device(name: str | None = None) -> torch.device:
    """By default this process's GPU, if there is one."""
    return torch.device(name or (f"cuda:{local_rank()}" if torch.cuda.is_available() else "cpu"))
