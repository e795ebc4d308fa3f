"""Losses that several systems use."""

import torch
from torch import Tensor

_SHORT_OF_LAST = 1e-3  # bins: keeps a bin above every position


def masked_mean(values: Tensor, counted: Tensor) -> Tensor:
    """The mean of the values where `counted` holds, or 0 if it holds nowhere."""
    return (values * counted).sum() / counted.sum().clamp(min=1)


def bin_loss(logits: Tensor, values: Tensor, span: tuple[float, float]) -> Tensor:
    """Cross-entropy against the two bins around each value.

    For a value at a fraction f of the way from bin i to the next:

        loss = -(1 - f) log p[i] - f log p[i + 1]

    Args:
        logits: (..., bins).
        values: (..., samples). One that is NaN, or outside the bins, does not count.
        span: The values of the first and the last bin.
    """
    last = logits.shape[-1] - 1
    position = (values - span[0]) / (span[1] - span[0]) * last
    counted = (position > -0.5) & (position < last + 0.5)
    position = position.nan_to_num(0, 0, 0).clamp(0, last - _SHORT_OF_LAST)
    below = position.long()
    log_probabilities = logits.log_softmax(dim=-1)
    at_below = log_probabilities.gather(-1, below)
    at_above = log_probabilities.gather(-1, below + 1)
    return -masked_mean(torch.lerp(at_below, at_above, position.frac()), counted)
