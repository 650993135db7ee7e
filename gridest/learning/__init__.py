"""Ready tasks, data splits and neural models."""
