"""The ways in which a team of areas reaches the least-squares estimate."""
