"""Graphs, channels, transports and the driver. Knows no task."""
