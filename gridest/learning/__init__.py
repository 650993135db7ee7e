"""Ready tasks. Neural models are in `gridest.learning.neural`, which needs PyTorch."""

from gridest.learning.streams import LeastSquaresStream, LinearSensors, LogisticStream
from gridest.learning.tasks import LeastSquares, Logistic

__all__ = ["LeastSquares", "LeastSquaresStream", "LinearSensors", "Logistic", "LogisticStream"]
