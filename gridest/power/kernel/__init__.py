"""The compiled kernel that every method shares."""
