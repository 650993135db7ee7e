"""`python -m gridest`."""

from gridest.cli import main

main()
