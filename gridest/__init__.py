"""Wide-area power-system state estimation."""
