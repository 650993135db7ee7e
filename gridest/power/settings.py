"""How to estimate. Every area works with the same settings."""

import math
from dataclasses import dataclass, is_dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING

from gridest.core.algorithm import Algorithm
from gridest.core.channel import Channel
from gridest.core.errors import InputError, unknown
from gridest.core.weights import RULES
from gridest.power.equations.models import MODELS, GridModel
from gridest.power.methods import METHODS, TUNING, default_method

if TYPE_CHECKING:
    from gridest.power.methods.method import Method

BAD_DATA = ("remove", "keep", "huber")


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `gridest.Estimator` that govern the estimate itself."""

    model: str = "ac"
    method: str | Algorithm | None = None  # None: `ci`, which hands over to `sweep` where it must
    tol: float = 1e-9  # the error that may remain, in radians and per unit
    max_rounds: int | None = None  # for one scan
    bad_data: str = "remove"
    step: float | None = None  # of a core algorithm that is chosen by name; None: derived
    weights: str | None = None  # the rule for the weights with which areas mix
    penalty: float | None = None  # of `admm`; None: from the areas' curvatures
    link_failure: float = 0.0  # the chance that a link is down in a round
    delay: float = 0.0  # seconds that each round waits
    lag: int = 0  # the most rounds by which a message is late
    bits: int | None = None  # for each number in a consensus message
    memory: int | None = None  # scans that `online` remembers; None: all, with decaying steps
    timeout: float | None = None  # seconds after which a silent rank is left behind
    seed: int = 0
    latency: float = 0.0  # seconds that a round takes on the real links; nothing waits for it

    def __post_init__(self) -> None:
        if not isinstance(self.method, str | Algorithm | None):
            raise InputError(
                "method must be a name or an Algorithm instance, such as Extra(step=0.5), "
                f"not {self.method!r}"
            )
        for what, name, known in (
            ("model", self.model, MODELS),
            ("method", self.method if isinstance(self.method, str) else "ci", METHODS),
            ("weight rule", "metropolis" if self.weights is None else str(self.weights), RULES),
            ("bad-data treatment", self.bad_data, BAD_DATA),
        ):
            if name not in known:
                raise unknown(what, name, known)
        for option in ("tol", "max_rounds", "memory", "timeout"):
            if (value := getattr(self, option)) is not None and not value > 0:
                raise InputError(f"{option} must be above 0, not {value}")
        for option in ("seed", "delay", "latency"):
            if not 0 <= (value := getattr(self, option)) < math.inf:
                raise InputError(f"{option} must be 0 or more, not {value}")
        if not (isinstance(self.lag, Integral) and self.lag >= 0):
            raise InputError(f"lag must be a whole number from 0, not {self.lag!r}")
        if self.bits is not None and not 2 <= self.bits <= 32:
            raise InputError(f"bits must lie between 2 and 32, not {self.bits}")
        if not 0 <= self.link_failure <= 0.99:
            raise InputError(f"link_failure must lie between 0 and 0.99, not {self.link_failure}")
        self._check_tuning()
        is_quantized = self.bits is not None and not self.is_centralized
        if is_quantized and not ((method := self.new_method()).mixes and method.quantizes):
            raise InputError(f"{method.name} needs exact messages: use the method ci with bits")
        if is_quantized and self.lag and self.new_method().survives_faults:
            raise InputError("bits sends changes, which must arrive in time: choose bits or lag")
        if self.memory is not None and not self.tracks:
            raise InputError("memory applies to the method online alone")

    def _check_tuning(self) -> None:
        for option, takers in TUNING.items():
            if (value := getattr(self, option)) is None:
                continue
            if option != "weights" and not (
                isinstance(value, Real) and 0 < float(value) < math.inf
            ):
                raise InputError(f"{option} must be a number above 0, not {value!r}")
            if not takes(self.method, option):
                raise InputError(
                    f"{option} applies to {', '.join(takers)}, and not to {self.method_name}"
                )

    def channel(self) -> Channel:
        """A message that meets a failed link is sent again, unless the method can do without."""
        return Channel(
            link_failure=self.link_failure,
            delay=self.delay,
            lag=self.lag,
            bits=self.bits,
            retry=not self.new_method().survives_faults,
        )

    @property
    def grid_model(self) -> GridModel:
        return MODELS[self.model]

    @property
    def is_centralized(self) -> bool:
        return self.method is not None and self.new_method().is_centralized

    @property
    def tracks(self) -> bool:
        """Whether the method follows a stream with one step for each scan."""
        return self.method is not None and self.new_method().tracks

    @property
    def method_name(self) -> str:
        if isinstance(self.method, Algorithm):
            return label(self.method)
        return self.method or "ci"

    def new_method(self) -> "Method":
        """Each team has its own, since a method may remember things from scan to scan."""
        if self.method is None:
            return default_method(is_quantized=self.bits is not None)
        if isinstance(self.method, Algorithm):
            from gridest.power.methods.core_algorithm import GivenAlgorithm

            return GivenAlgorithm(self.method, self.method_name, has_lag=self.lag > 0)
        given = {"step": self.step, "penalty": self.penalty}
        return METHODS[self.method](**{key: x for key, x in given.items() if x is not None})


def takes(method: str | Algorithm | None, option: str) -> bool:
    """Whether one of the options in `TUNING` applies to this method."""
    return option == "weights" if isinstance(method, Algorithm) else method in TUNING[option]


def label(value: object) -> str:
    """An algorithm's class and the settings that are not its defaults, as in Extra(step=0.1)."""
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, str | Integral | None):
        return str(value)
    kind = type(value)
    if not is_dataclass(value):  # a repr may be long, or hold an address that differs by rank
        return getattr(value, "__name__", kind.__name__)
    settings = [
        f"{name}={label(setting)}"
        for name, setting in vars(value).items()
        if not name.startswith("_") and label(setting) != label(getattr(kind, name, NotImplemented))
    ]
    return f"{kind.__name__}({', '.join(settings)})"
