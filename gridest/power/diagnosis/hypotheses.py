"""The errors that can be suspected. Records use whole-grid numbers, which all areas share."""

from enum import Enum, auto
from typing import Any, NamedTuple


class Freedom(Enum):
    """A way in which the data may differ from what was given."""

    VALUE = auto()  # of the channel whose key is `place`
    MAGNITUDE = auto()  # ln V that the branch `ends` and the meters of `buses` see, less the node's
    ANGLE = auto()  # likewise θ
    RESISTANCE = auto()  # the logarithm of a factor on that of the branch `place`
    REACTANCE = auto()
    IMPEDANCE = auto()  # on both, as for a wrong length
    CHARGING = auto()  # on its susceptance to ground
    CONDUCTANCE = auto()  # added at the node `place`, and taken off at `nodes` and `buses`
    SUSCEPTANCE = auto()
    CLOCK = auto()  # radians added to every angle measured at the node `place`
    SCALE = auto()  # the logarithm of a factor on the powers of the area whose key is `place`
    MISTAKE = auto()  # 1 undoes the mistake number `place`


class Parameter(NamedTuple):
    """One extra unknown, or column. A branch end is 2 × its branch, plus 1 at the to end."""

    freedom: Freedom
    place: int
    ends: tuple[int, ...] = ()
    buses: tuple[int, ...] = ()
    nodes: tuple[int, ...] = ()


class Cause(Enum):
    """A kind of error."""

    METER = auto()
    METER_GROUP = auto()  # some of a substation's, or of a branch's
    WHOLE_GROUP = auto()  # all its powers and currents, as when their common device fails
    TAP = auto()
    PHASE_SHIFT = auto()
    IMPEDANCE = auto()
    SHUNT = auto()
    OPEN_BRANCH = auto()  # the grid has it in service
    CLOSED_BRANCH = auto()  # the grid has it out of service
    CLOSED_END = auto()  # the grid has one end of it open
    OPEN_COUPLER = auto()
    SPLIT_BUSBAR = auto()
    CLOCK = auto()
    SCALE = auto()
    MISTAKE = auto()


_OF_METERS = (Cause.METER, Cause.METER_GROUP, Cause.WHOLE_GROUP)
_DISCRETE = (Cause.OPEN_BRANCH, Cause.CLOSED_BRANCH, Cause.MISTAKE)


class Hypothesis(NamedTuple):
    """One error at one place: a branch, a node, a coupler or a channel, as the cause has it."""

    cause: Cause
    place: int
    parameters: tuple[Parameter, ...]
    rarity: float = 0.0  # added to the cause's own
    windings: tuple[int, ...] = ()  # all branches of a three-winding transformer, switched as one

    @property
    def branches(self) -> tuple[int, ...]:
        """Those whose status it is about."""
        return self.windings or (self.place,)

    @property
    def removes_meters(self) -> bool:
        return self.cause in _OF_METERS

    @property
    def is_discrete(self) -> bool:
        """It is true or false. Its parameters only serve to screen it."""
        return self.cause in _DISCRETE

    @property
    def is_continuous(self) -> bool:
        return not (self.removes_meters or self.is_discrete)

    @property
    def is_metered_open(self) -> bool:
        """It is about an open branch whose own meters agree."""
        return self.cause is Cause.OPEN_BRANCH and self.rarity < 0

    @property
    def order(self) -> tuple[Any, ...]:
        """Sorts hypotheses alike, wherever they were proposed."""
        parameters = ((each.freedom.value, *each[1:]) for each in self.parameters)
        return self.cause.value, self.place, self.windings, *parameters

    @property
    def penalty(self) -> float:
        """How much more than one bad meter it must explain, in units of the objective."""
        further = 0 if self.is_discrete else len(self.parameters) - 1
        each = _FURTHER.get(self.cause, _FURTHER_PARAMETER)
        return _RARITY.get(self.cause, 0.0) + self.rarity + each * further


class Correction(NamedTuple):
    """A hypothesis, with an estimate of each parameter."""

    hypothesis: Hypothesis
    values: tuple[float, ...]
    std_devs: tuple[float, ...]  # if the noise were as stated

    @property
    def implausibility(self) -> float:
        """What its size costs, in units of the objective."""
        if not self.hypothesis.is_continuous:
            return 0.0
        pairs = zip(self.values, self.hypothesis.parameters, strict=True)
        size = sum((value / USUAL_SIZE[parameter.freedom]) ** 2 for value, parameter in pairs)
        parts_a_busbar = self.hypothesis.cause in (Cause.OPEN_COUPLER, Cause.SPLIT_BUSBAR)
        return size / _SECTIONS_APART**2 if parts_a_busbar else size


# Twice the logarithm of the odds against each cause, with one bad meter as the measure.
_RARITY = {
    Cause.METER_GROUP: 2.0,
    Cause.WHOLE_GROUP: 6.0,
    Cause.TAP: 1.0,
    Cause.PHASE_SHIFT: 3.0,
    Cause.IMPEDANCE: 4.0,
    Cause.SHUNT: 2.0,
    Cause.OPEN_COUPLER: 1.0,
    Cause.SPLIT_BUSBAR: 8.0,
    Cause.CLOCK: 1.0,
    Cause.SCALE: 4.0,
    Cause.MISTAKE: 2.0,
}
FURTHER_METER = 10.0  # a group takes in a meter that is about this many squared deviations off
_FURTHER_PARAMETER = 3.0
_FURTHER = {Cause.METER_GROUP: FURTHER_METER, Cause.WHOLE_GROUP: 2.0}

_SECTIONS_APART = 2.0  # two sections of a busbar can differ this much more than a tap is off
# The standard deviation of each parameter among real errors.
USUAL_SIZE = {
    Freedom.MAGNITUDE: 0.08,
    Freedom.ANGLE: 0.3,
    Freedom.RESISTANCE: 1.0,
    Freedom.REACTANCE: 0.7,
    Freedom.IMPEDANCE: 0.7,
    Freedom.CHARGING: 1.0,
    Freedom.CONDUCTANCE: 1e4,
    Freedom.SUSCEPTANCE: 1e4,
    Freedom.CLOCK: 2.0,
    Freedom.SCALE: 0.2,
}
