"""Many copies of one module, each a row of a matrix, run together."""

import copy
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from gridest.core.errors import InputError

GROUP_NUMBERS = 1 << 20  # weights and activations of one group: few enough to stay in cache
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Slot:
    """Where a tensor of the module lies in a row, and in which order its axes are stored."""

    span: slice
    shape: tuple[int, ...]
    order: tuple[int, ...]

    def view(self, rows: Tensor) -> Tensor:
        stored = rows[:, self.span].view(len(rows), *(self.shape[axis] for axis in self.order))
        return stored.permute(0, *(1 + self.order.index(a) for a in range(len(self.order))))


class Batch:
    """Runs a module with the weights of a group of nodes at once.

    A row holds the trainable parameters, then any running statistics. A module that `vmap` cannot
    take, or that draws random numbers, runs in groups of one.
    """

    def __init__(self, module: nn.Module, sample: Tensor, classes: int) -> None:
        self.module = module
        trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        if not trained or any(p.dtype != torch.float32 for p in trained.values()):
            raise InputError("the model needs trainable parameters, all of type float32")
        statistics, self._activations = _probe(module, sample, classes)
        self.trained = list(trained)
        convolves = any(p.ndim > 2 for p in trained.values())  # grouped convolutions are slower
        self.vectorized = not (statistics or convolves) and _vectorizes(module, sample)
        # Store each tensor as its gradient will arrive, and images with their channels last.
        orders = {2: (1, 0) if self.vectorized else (0, 1), 4: (0, 2, 3, 1)}
        self.slots, self.dim = {}, 0
        for name, tensor in {**trained, **statistics}.items():
            span = slice(self.dim, self.dim + tensor.numel())
            order = orders.get(tensor.ndim, tuple(range(tensor.ndim)))
            self.slots[name], self.dim = Slot(span, tuple(tensor.shape), order), span.stop

    def views(self, rows: np.ndarray) -> Tensors:
        """The module's tensors for each of `rows`, sharing their memory."""
        matrix = torch.from_numpy(rows)
        return {name: slot.view(matrix) for name, slot in self.slots.items()}

    def row(self, module: nn.Module) -> np.ndarray:
        """The weights of a module like ours."""
        rows, tensors = np.empty((1, self.dim), np.float32), _tensors(module)
        for name, view in self.views(rows).items():
            view.copy_(tensors[name].detach())
        return rows[0]

    def module_of(self, rows: np.ndarray, node: int) -> nn.Module:
        """A module of its own with the weights in `rows[node]`, ready to predict."""
        module = copy.deepcopy(self.module).eval()
        tensors = _tensors(module)
        for name, view in self.views(rows[[node]]).items():
            tensors[name].detach().copy_(view[0])
        return module

    def groups(self, nodes: int, samples: int) -> Iterator[slice]:
        """Runs of nodes to take together when each sees `samples` samples."""
        size = max(1, GROUP_NUMBERS // (self.dim + samples * self._activations))
        size = math.ceil(nodes / math.ceil(nodes / size)) if self.vectorized and nodes else 1
        return (slice(start, min(start + size, nodes)) for start in range(0, nodes, size))

    def logits(self, tensors: Tensors, x: Tensor, shared: bool = False) -> Tensor:
        """Class scores by node and sample. `x` is by node too, unless all nodes share it."""
        if self.vectorized:
            return vmap(self._call, in_dims=(0, None if shared else 0))(tensors, x)
        alone = {name: tensor.squeeze(0) for name, tensor in tensors.items()}
        return self._call(alone, x if shared else x[0])[None]

    def _call(self, tensors: Tensors, x: Tensor) -> Tensor:
        return functional_call(self.module, tensors, x)


def _tensors(module: nn.Module) -> Tensors:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _probe(module: nn.Module, sample: Tensor, classes: int) -> tuple[Tensors, int]:
    """Try the module: which buffers does training change, and how large are its activations?"""
    before = {name: buffer.clone() for name, buffer in module.named_buffers()}
    saved = [0]

    def count(tensor: Tensor) -> Tensor:
        saved[0] += tensor.numel() if tensor.shape[:1] == sample.shape[:1] else 0
        return tensor

    try:
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            scores = module.train()(sample.clone())
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(
            f"the model cannot take samples of shape {tuple(sample.shape[1:])} and type "
            f"{sample.dtype}: {error}"
        ) from error
    if not isinstance(scores, Tensor) or scores.ndim != 2 or scores.shape[1] < classes:
        raise InputError(f"the model must return one tensor of shape (samples, {classes} classes)")
    statistics = {}
    for name, buffer in module.named_buffers():
        if buffer.is_floating_point() and not torch.equal(buffer, before[name]):
            statistics[name] = buffer
        buffer.detach().copy_(before[name])
    return statistics, saved[0] // len(sample)


def _vectorizes(module: nn.Module, sample: Tensor) -> bool:
    """Whether `vmap` runs the module, with no random draws and no slow fallback."""
    pair = {name: torch.stack([p, p]) for name, p in module.named_parameters() if p.requires_grad}
    call = vmap(lambda tensors: functional_call(module, tensors, sample.clone()))
    try:
        with warnings.catch_warnings(action="error"):
            module.train()
            call(pair)
            module.eval()
            with torch.no_grad():
                call(pair)
    except (RuntimeError, UserWarning):
        return False
    return True
