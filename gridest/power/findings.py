"""The errors that the diagnosis can find, and how each is put into words."""

import math
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from gridest.core.errors import listed

_COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_RIVALS_NAMED = 3


class Kind(StrEnum):
    """The column `kind`. Each comment says what `given` and `estimated` are."""

    METER = "meter"  # its value, in its unit
    ZERO_INJECTION = "zero_injection"  # the power drawn, in MW or Mvar
    TAP = "tap"  # the off-nominal ratio
    PHASE_SHIFT = "phase_shift"  # degrees
    RESISTANCE = "resistance"  # per unit
    REACTANCE = "reactance"  # per unit
    CHARGING = "charging"  # per unit of susceptance, at both ends together
    SHUNT = "shunt"  # Mvar drawn at 1 pu
    STATUS = "status"  # of a branch or a coupler: 1 for closed, 0 for open
    SPLIT_BUSBAR = "split_busbar"  # degrees between its two sections
    CLOCK = "clock"  # degrees that a PMU's angles are ahead
    SCALE = "scale"  # what an area's powers read, over what they are
    UNIT = "unit"  # a mistake in the whole table: 1, and the factor that mends it
    SIGN = "sign"  # likewise


_TABLE_MISTAKES = (Kind.UNIT, Kind.SIGN)


class Finding(NamedTuple):
    """One error, or one of several explanations that cannot be told apart.

    A meter's value stays in its area. So for a meter `given` is 0 here, and `estimated` is what
    must be added to its value.
    """

    kind: Kind
    element_type: str
    element: int | str
    given: float
    estimated: float
    std_dev: float
    certain: bool = True
    applied: bool = True  # the estimate uses this explanation, and not a rival of it
    group: int = 0  # the same for the rows of one error and of its rivals
    bus: int | str = -1  # where to show it
    unit: str = ""
    meter: int = -1  # the position in the measurement table
    given_position: float = math.nan  # of a tap changer
    estimated_position: float = math.nan
    remark: str = ""  # a meter's type and side, a winding, or the branches on a busbar's section
    element_name: str = ""


def subject(finding: Finding) -> str:
    """What a finding is about, such as "trafo 7" or "meter 12"."""
    if finding.kind is Kind.METER:
        return f"meter {finding.meter}"
    if finding.kind in _TABLE_MISTAKES:
        return "the measurement table"
    if _is_of_winding(finding):
        return f"{_place(finding)} ({finding.remark})"
    return _place(finding)


def _is_of_winding(finding: Finding) -> bool:
    return finding.element_type == "trafo3w" and finding.remark.endswith(" winding")


def _place(finding: Finding) -> str:
    """A text identifier is often a UUID, so its name serves better."""
    has_text_id = isinstance(finding.element, str)
    name = finding.element_name if has_text_id else ""
    return f"{finding.element_type} {name or finding.element}"


def describe(finding: Finding) -> str:
    """Such as "trafo 7: ratio 2.5% ± 0.2 above the model, about two tap steps"."""
    has_remark = finding.remark and not _is_of_winding(finding)
    remark = f" ({finding.remark})" if has_remark else ""
    if finding.kind is Kind.METER:
        return f"{subject(finding)} at {_place(finding)}{remark}: {_error(finding)}"
    if finding.remark and finding.kind in _TABLE_MISTAKES:
        return f"{subject(finding)}: {finding.remark}"
    if finding.remark and finding.kind is Kind.SPLIT_BUSBAR:
        remark = f", with {finding.remark} on one of them"
    return f"{subject(finding)}: {_error(finding)}{remark}"


def doubts(findings: Sequence[Finding]) -> list[str]:
    """For each finding, what it cannot be told apart from. A certain one gets no text."""
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.group].append(finding)
    return [_doubt(finding, groups[finding.group]) for finding in findings]


def in_words(findings: Sequence[Finding], is_huber: bool = False) -> list[str]:
    """Each finding in full: the error, its rivals, and what the estimate makes of it."""
    return [
        "; ".join(filter(None, (describe(finding), doubt, treatment(finding, is_huber))))
        for finding, doubt in zip(findings, doubts(findings), strict=True)
    ]


def treatment(finding: Finding, is_huber: bool = False) -> str:
    """What the estimate does about a finding."""
    if finding.kind in _TABLE_MISTAKES:
        return "the table needs mending"
    if not finding.applied:
        return "not corrected in the estimate"
    if finding.kind is Kind.METER:
        return "the estimate gives it little weight" if is_huber else "the estimate leaves it out"
    if finding.kind in (Kind.CLOCK, Kind.SCALE):
        return "the estimate uses the corrected readings"
    return "the estimate uses the corrected model"


def _doubt(finding: Finding, group: Sequence[Finding]) -> str:
    if finding.certain:
        return ""
    # The applied rows of a group are one explanation, and so no rivals of each other.
    rivals = [
        _as_rival(other, finding)
        for other in group
        if other is not finding and not (other.applied and finding.applied)
    ]
    if not rivals:
        return "not certain"
    return f"cannot be told apart from {listed(list(dict.fromkeys(rivals)), _RIVALS_NAMED)}"


def _as_rival(rival: Finding, of: Finding) -> str:
    name = subject(rival)
    if rival.kind is Kind.METER or rival.kind == rival.element_type:  # such as shunt 1
        return name
    if rival.kind is Kind.SPLIT_BUSBAR:
        is_same_bus = of.kind is rival.kind and subject(of) == name
        return f"{'another' if is_same_bus else 'a'} split of {name}"
    return f"the {rival.kind.value.replace('_', ' ')} of {name}"


def _error(finding: Finding) -> str:
    change, std_dev = finding.estimated - finding.given, finding.std_dev
    side = "above" if change > 0 else "below"
    match finding.kind:
        case Kind.METER if not math.isfinite(change):
            return "is off, by more than the other meters can tell"
        case Kind.METER:
            size = _amount(change, std_dev, f" {finding.unit}".rstrip())
            return f"reads {size} too {'low' if change > 0 else 'high'}"
        case Kind.ZERO_INJECTION:
            size = _amount(finding.estimated, std_dev, f" {finding.unit}".rstrip())
            verb = "draws" if finding.estimated > 0 else "feeds in"
            return f"{verb} {size}, but is taken for a zero injection"
        case Kind.TAP:
            return f"ratio {_relative(finding)} {side} the model{_tap_steps(finding)}"
        case Kind.PHASE_SHIFT:
            size = _amount(change, std_dev, "°")
            return f"phase shift {size} {side} the model{_tap_steps(finding)}"
        case Kind.RESISTANCE | Kind.REACTANCE | Kind.CHARGING:
            return f"{finding.kind.value} {_relative(finding)} {side} the model"
        case Kind.SHUNT:
            size = _amount(change, std_dev, " Mvar")
            what = "" if finding.element_type == "shunt" else "its shunt "
            return f"{what}draws {size} {'more' if change > 0 else 'less'} than in the model"
        case Kind.STATUS:
            found, modelled = ("closed", "open") if change > 0 else ("open", "closed")
            return f"{found}, but {modelled} in the model"
        case Kind.SPLIT_BUSBAR:
            return f"split into two sections, {_amount(change, std_dev, '°')} apart"
        case Kind.CLOCK:
            lead = "ahead" if change > 0 else "behind"
            return f"PMU angles are {_amount(change, std_dev, '°')} {lead}, as from a wrong clock"
        case Kind.SCALE:
            return f"powers read {_relative(finding)} too {'high' if change > 0 else 'low'}"
        case Kind.UNIT:
            return "wrong unit"
        case Kind.SIGN:
            return "wrong sign convention"


def _relative(finding: Finding) -> str:
    """The change in percent of the model's value, or in per unit if that is zero."""
    change = finding.estimated - finding.given
    if finding.given == 0:
        return _amount(change, finding.std_dev, " pu")
    percent = 100 / abs(finding.given)
    return _amount(change * percent, finding.std_dev * percent, "%")


def _amount(size: float, std_dev: float, unit: str) -> str:
    """Such as "2.5% ± 0.2", to the deviation's first digit. The words around it give the sign."""
    if not 0 < std_dev < math.inf:
        return f"{abs(size):.3g}{unit}"
    decimals = max(0, -math.floor(math.log10(float(f"{std_dev:.1g}"))))
    return f"{abs(size):.{decimals}f}{unit} ± {std_dev:.{decimals}f}"


def _tap_steps(finding: Finding) -> str:
    moved = finding.estimated_position - finding.given_position
    if not math.isfinite(moved):
        return ""
    steps = round(abs(moved))
    if steps == 0:
        return ", less than a tap step"
    count = _COUNTS[steps - 1] if steps <= len(_COUNTS) else steps
    positions = f"position {round(finding.estimated_position)}, not {finding.given_position:g}"
    return f", about {count} tap step{'s' if steps > 1 else ''}, at {positions}"
