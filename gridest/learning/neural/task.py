"""Classification as a task of the core."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from gridest.algorithms.momentum import Linearized
from gridest.core import Draws
from gridest.learning.neural.batch import Batch
from gridest.learning.neural.scenario import Scenario
from gridest.learning.neural.settings import Settings

TEST_CHUNK = 500


class Sampler:
    """An endless run of shuffled passes over one node's samples, which can be read anywhere."""

    def __init__(self, samples: np.ndarray, seed: int, node: int) -> None:
        self._passes = np.tile(samples, (max(1, 2048 // len(samples)), 1))
        self._key, self._number, self._block = (seed, node), -1, samples

    def take(self, start: int, count: int) -> np.ndarray:
        """`count` samples, from position `start`."""
        pieces = []
        while count:
            number, offset = divmod(start, self._passes.size)
            if number != self._number:
                rng = np.random.default_rng([*self._key, number, 1])
                self._number, self._block = number, rng.permuted(self._passes, axis=1).ravel()
            pieces.append(self._block[offset : offset + count])
            start, count = start + len(pieces[-1]), count - len(pieces[-1])
        return np.concatenate(pieces)


class Classification(Linearized):
    """Its gradient is the move of a round of local SGD, reversed.

    So any method of the core, with a step of 1, trains locally between exchanges; and a group of
    nodes takes all its local steps while its weights are in the cache.
    """

    def __init__(self, batch: Batch, scenario: Scenario, settings: Settings, samples: int) -> None:
        self.dim, self.size = batch.dim, len(scenario.graph)
        self._batch, self._settings, self._samples = batch, settings, samples
        self._data, self._owner = scenario.data, scenario.owner
        self._x, self._y = as_tensor(self._data.x), as_tensor(self._data.y)
        self._test_x = as_tensor(self._data.test_x)
        self._samplers: dict[int, Sampler] = {}

    def local(self, agents: np.ndarray) -> "Classification":
        task = copy.copy(self)
        task._samplers = {
            row: Sampler(held, self._settings.seed, node)
            for row, node in enumerate(agents.tolist())
            if len(held := np.flatnonzero(self._owner == node))
        }
        return task

    def batches(self, nodes: int, done: int) -> np.ndarray:
        """The samples of the round that follows `done` rounds, by node, step and place."""
        steps = self._settings.local_steps
        chosen = np.zeros((nodes, steps * self._samples), np.int64)
        for row, sampler in self._samplers.items():
            chosen[row] = sampler.take(done * chosen.shape[1], chosen.shape[1])
        return chosen.reshape(nodes, steps, self._samples)

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        batch, rate = self._batch, self._settings.rate(draws.step)
        batches = torch.from_numpy(self.batches(len(models), draws.step))
        seeds = draws.uniform() * 2**53
        moves = np.empty_like(models)
        batch.module.train()
        for group in batch.groups(len(models), self._samples):
            torch.default_generator.manual_seed(int(seeds[group.start]))  # for dropout
            rows = moves[group]
            rows[:] = models[group]
            tensors = batch.views(rows)
            for samples in batches[group].unbind(1):
                self._descend(tensors, samples, rate)
            np.subtract(models[group], rows, out=rows)
        moves[[row for row in range(len(models)) if row not in self._samplers]] = 0
        return moves

    def _descend(self, tensors: dict[str, Tensor], samples: Tensor, rate: float) -> None:
        """One SGD step of every node in a group, in place."""
        weights = [tensors[name].requires_grad_() for name in self._batch.trained]
        chosen = samples.flatten()
        x = self._x.index_select(0, chosen).unflatten(0, samples.shape)
        with torch.enable_grad():
            logits = self._batch.logits(tensors, x).flatten(0, 1)
            smoothing = self._smoothing(logits.shape[1])
            loss = cross_entropy(logits, self._y[chosen], label_smoothing=smoothing) * len(samples)
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        with torch.no_grad():
            shrink = torch.ones(len(samples))
            if self._settings.clip:
                norms = [torch.linalg.vector_norm(_stored(g), dim=1) for g in gradients]
                shrink = (self._settings.clip / torch.stack(norms).norm(dim=0)).clamp_(max=1)
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.addcmul_(gradient, shrink.view(-1, *[1] * (weight.ndim - 1)), value=-rate)

    def _smoothing(self, outputs: int) -> float:
        """The virtual teacher's KL divergence is a smoothed cross-entropy, less a constant."""
        if not self._settings.virtual_teacher:
            return 0.0
        return (1 - self._settings.teacher_confidence) * outputs / (outputs - 1)

    def correct(self, models: np.ndarray) -> np.ndarray:
        """How many test samples of each class each of `models` gets right."""
        batch, labels = self._batch, self._data.test_y
        right = np.empty((len(models), len(labels)), bool)
        batch.module.eval()
        with torch.no_grad():
            for group in batch.groups(len(models), min(TEST_CHUNK, len(labels)) // 4):
                torch.default_generator.manual_seed(0)
                tensors = batch.views(models[group])
                scores = [
                    batch.logits(tensors, x.clone(), True) for x in self._test_x.split(TEST_CHUNK)
                ]
                right[group] = torch.cat(scores, 1).numpy().argmax(2) == labels
        classes = len(self._data.classes)
        counts = [np.bincount(labels[row], minlength=classes) for row in right]
        return np.array(counts, np.int32).reshape(len(models), classes)


def as_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the same memory, unless that is read-only."""
    return torch.from_numpy(np.require(array, requirements="W"))


def _stored(tensor: Tensor) -> Tensor:
    """Each node's numbers in the order of memory, which spares a copy."""
    axes = sorted(range(1, tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.permute(0, *axes).reshape(len(tensor), -1)
