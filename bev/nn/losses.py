"""Losses that several systems use."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)


def bin_loss(logits: Tensor, values: Tensor, span: tuple[float, float]) -> Tensor:
    """Cross-entropy against the two bins around each value; `span` holds the values of the first and last bin.

    logits (..., bins), values (..., samples). A value that is NaN, or outside the bins, does not count.
    """
    last = logits.shape[-1] - 1
    position = (values - span[0]) / (span[1] - span[0]) * last
    counted = (position > -0.5) & (position < last + 0.5)
    position = position.nan_to_num(0, 0, 0).clamp(0, last - 1e-3)
    below, log_probabilities = position.long(), logits.log_softmax(dim=-1)
    pair = log_probabilities.gather(-1, below), log_probabilities.gather(-1, below + 1)
    return -masked_mean(torch.lerp(*pair, position.frac()), counted)
