"""Losses whose gradient is written out. Over cells x genes, that takes a third of the passes that autograd makes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Formula = Callable[..., tuple[Tensor, ...]]


def with_known_gradient(formula: Formula, *inputs: Tensor) -> Tensor:
    """Give a differentiable loss from a formula that returns it, followed by its gradient for each input."""
    return _KnownGradient.apply(formula, *inputs)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, formula: Formula, *inputs: Tensor) -> Tensor:
        with torch.autocast(inputs[0].device.type, enabled=False):
            loss, *gradients = formula(*inputs)
        context.save_for_backward(*gradients)
        return loss

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(outer[0] * gradient for gradient in context.saved_tensors)
