"""Seeded scans with known errors, and a judge of what the estimator makes of them.

The truth is a power flow of the grid as it really is, and the meters read that. The estimator is
given the grid as its operator believes it to be. Nothing here shares code with the estimator.
"""

from tests.power.trials.drafts import AREAS, DETECTABLE, FAINT, INVISIBLE
from tests.power.trials.errors import KINDS, clean_trial, kinds_of, make_trial, real_scan
from tests.power.trials.judging import (
    ROUNDING,
    Judgement,
    bus_errors,
    findings_of,
    flow_errors,
    judge,
    judgement,
    named_by,
    trusted_buses,
)
from tests.power.trials.worlds import as_net, base_world

__all__ = [
    "AREAS",
    "DETECTABLE",
    "FAINT",
    "GRIDS",
    "INVISIBLE",
    "KINDS",
    "PLANS",
    "ROUNDING",
    "Judgement",
    "as_net",
    "base_world",
    "bus_errors",
    "clean_trial",
    "findings_of",
    "flow_errors",
    "judge",
    "judgement",
    "kinds_of",
    "make_trial",
    "named_by",
    "real_scan",
    "trusted_buses",
]

GRIDS = ("case39", "case118", "case300", "case1354pegase", "case2869pegase")
PLANS = ("full", "scada")
