"""Graphs, channels, transports and the driver. Knows no task."""

from gridest.core.algorithm import Algorithm, Oracle, State
from gridest.core.channel import Channel, Fault
from gridest.core.draws import Draws
from gridest.core.driver import iterate
from gridest.core.graph import Graph
from gridest.core.network import Network
from gridest.core.task import Task

__all__ = [
    "Algorithm",
    "Channel",
    "Draws",
    "Fault",
    "Graph",
    "Network",
    "Oracle",
    "State",
    "Task",
    "iterate",
]
