"""Whether an estimate can be trusted: observability, bad data and likely causes."""
