"""Adam, with as little around it as a step of a millisecond can afford."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from clear_hpv_assets.mil.settings import TrainingSettings


class Adam:
    """torch's fused kernel without `torch.optim.Adam`, whose first use imports the compiler."""

    def __init__(self, parameters: Iterable[Tensor], settings: TrainingSettings) -> None:
        self._settings = settings
        self._parameters = list(parameters)
        self._means = [torch.zeros_like(each) for each in self._parameters]
        self._mean_squares = [torch.zeros_like(each) for each in self._parameters]
        self._steps = [each.new_zeros(()) for each in self._parameters]

    def descend(self, loss: Tensor) -> None:
        """Take one step against the gradient of `loss`."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            adam(
                self._parameters,
                # The kernel reads memory in order, so a gradient must be laid out as its parameter.
                [gradient.contiguous() for gradient in gradients],
                self._means,
                self._mean_squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._settings.learning_rate,
                weight_decay=self._settings.weight_decay,
                eps=1e-8,
                maximize=False,
            )
