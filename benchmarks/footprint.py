"""Run a command, then print the resident peak of its largest process, in MB.

This is a small process of its own because a child inherits its parent's peak.
"""

import resource
import subprocess
import sys

status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
sys.exit(status)
