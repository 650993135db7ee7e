"""Every reason to distrust an estimate, and every fate of a meter. They are worded here alone."""

from enum import Enum, StrEnum
from typing import NamedTuple


class Status(Enum):
    """How a scan ended."""

    CONVERGED = "converged"
    TRACKING = "tracking"  # one step of the method online, which need not have converged
    MISFIT = "misfit"  # it converged, to an estimate that does not fit the meters
    FAILED = "failed"


class Trouble(Enum):
    """A kind of problem. Its value is its wording, which the problem's details fill in."""

    DIVERGED = "not converged: the iteration diverged"
    STILL_MOVING = "not converged: still moving after {} iterations"
    SINGULAR = (
        "not converged: the equations are numerically singular; is an impedance or a std_dev "
        "close to zero?"
    )
    OUT_OF_ROUNDS = "not converged: it stopped short after {} rounds"
    SHORT_OF_ESTIMATE = (
        "not converged: it stopped short after {} rounds, about {:.2g} from the estimate"
    )
    NOTHING_OBSERVABLE = "not converged: nothing is observable"
    NO_VOLTAGE_METER = "not converged: nothing is observable, as no meter reads a voltage"

    POOR_FIT = "poor fit: the objective is {:.4g} with {} degrees of freedom"
    DOUBTFUL_BUSES = "doubtful: errors that cannot be told apart leave bus {} in doubt"
    DOUBTFUL_FLOWS = "doubtful: errors that cannot be told apart leave the flow on {} in doubt"
    HUBER_MISLED = "doubtful: Huber's estimate follows a bad meter near {}; remove it instead"
    AMBIGUOUS = "ambiguous: another solution fits about as well at bus {}"
    AMBIGUOUS_FLOWS = "ambiguous: another solution fits about as well on {}"
    IMPLAUSIBLE = "implausible: the voltage at bus {} is not between 0.5 and 1.5 pu"

    KILOVOLTS = "likely cause: voltages look like kV; they should be in pu"
    KILOWATTS = "likely cause: powers look like kW and kvar; they should be in MW and Mvar"
    AMPERES = "likely cause: currents look like A; they should be in kA"
    OPPOSITE_SIGN = (
        "likely cause: injections have the opposite sign; bus power counts load as positive"
    )
    SHUNT_COUNTED = (
        "likely cause: shunt power is counted in the injections; a bus measurement excludes it"
    )
    TOO_HARD = "likely cause: too hard for {}; sweep converges"

    HANDED_OVER = "ci {} here, so it handed over to sweep"

    UNOBSERVABLE = "unobservable: bus {}"
    UNOBSERVABLE_ELSEWHERE = "{} unobservable"
    SLACK_OUT_OF_REACH = "the slack is out of reach: angles are relative to bus {}"
    CUT_OFF_WITH_SLACK = "angles are relative to the slack"
    SILENT_AREAS = "area {} fell silent; the estimate is from the other meters"
    CUT_OFF = "it cannot reach the internal areas"
    OUTSIDE = "outside the internal buses: {}"
    MISSED_SCAN = "this rank was out of touch, and the others dealt with the scan"
    FAULTY_SCAN = "{}"

    FOUND_LATE = "meter {} was bad before this scan too, and earlier estimates include its error"


class Problem(NamedTuple):
    """One reason not to trust an estimate."""

    trouble: Trouble
    details: tuple[str | int | float, ...] = ()
    cut_off: str = ""  # the areas that it concerns, if they cannot reach all others

    def __str__(self) -> str:
        text = self.trouble.value.format(*self.details)
        return f"area {self.cut_off}, cut off: {text}" if self.cut_off else text


def problem(trouble: Trouble, *details: str | int | float) -> Problem:
    return Problem(trouble, details)


class MeterStatus(StrEnum):
    """The column `status` of the meter table."""

    USED = "used"
    MERGED = "merged"
    IGNORED = "ignored"
    BAD = "bad"


class Reason(StrEnum):
    """The column `reason`, for what a scan decides. `resolve` words what the grid rules out."""

    MERGED = "part of its bus's injection"
    PARTIAL = "covers only part of its bus's injection"
    FIXES_SHARE = "fixes its own part of its bus's injection, but does not check the state"
    CRITICAL = "critical: an error in it cannot be detected"
    UNOBSERVABLE = "depends on an unobservable bus"
    SILENT_AREA = "its area fell silent"
    DEAD_BUS = "its bus is out of service or not energized"
    DEAD_BRANCH = "its branch is out of service"
    NO_DEVIATION = "no standard deviation"
    NOT_IN_MODEL = "not in the DC model"
    DROPPED_OUT = "dropped out: the value is blank"
    OFF_BY = "off by {:+.4g} {}"
    OFF = "off, by more than the other meters can tell"
    ALIKE = "cannot be told apart from meter {}"
