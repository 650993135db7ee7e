"""Decentralized federated learning of PyTorch models. Only `learn` needs PyTorch."""

from gridest.learning.neural.data import Dataset, load
from gridest.learning.neural.experiment import learn
from gridest.learning.neural.result import LearningResult
from gridest.learning.neural.settings import METHODS, Settings

__all__ = ["METHODS", "Dataset", "LearningResult", "Settings", "learn", "load"]
