"""How many rounds of consensus it takes to average, and with what coefficients."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import count, repeat
from math import acosh, exp, log


class Averaging:
    """The recursion  move ← momentum move + gain (A x - x),  x ← x + move.

    It is Chebyshev's, for the `spectrum` of I - A. That needs a fixed graph, so links that are up
    only with some `chance` get plain mixing instead.
    """

    def __init__(
        self, spectrum: tuple[float, float], bits: int | None, chance: float | None
    ) -> None:
        least, greatest = self._low, self._high = spectrum
        self._plain = chance is not None
        if chance is not None:
            # In the mean square, a mode of eigenvalue λ loses at least λ (2 - greatest) when heard.
            loss = chance * least * max(2 - greatest, 1e-3)
            self._lag, self._pace = 0.0, -log(max(1 - loss, 1e-30)) / 2
            return
        if bits:  # momentum amplifies the quantizer's noise, most of all at the spectrum's top
            self._high *= 1 + 10 / 2**bits
            self._low = max(least, self._high * min(14 / 4**bits, 0.5) ** 2)
        width = max(self._high - self._low, 1e-15)
        self._lag = acosh(1 + 2 * (self._low - least) / width)
        self._pace = acosh(1 + 2 * self._low / width)

    def coefficients(self) -> Iterator[tuple[float, float]]:
        """The momentum and the gain of each round."""
        if self._plain:
            yield from repeat((0.0, 1.0))
        spread, boost = (self._high - self._low) / (self._high + self._low), 1.0
        for done in count():
            yield boost - 1, 2 * boost / (self._high + self._low)
            boost = 1 / (1 - spread**2 * boost / (4 if done else 2))

    def shrinkage(self, rounds: int) -> float:
        """The share of disagreement left after `rounds`: cosh(lag rounds) / cosh(pace rounds)."""
        lag, pace = self._lag * rounds, self._pace * rounds
        if self._plain:
            return exp(-pace)
        return exp(lag - pace) * (1 + exp(-2 * lag)) / (1 + exp(-2 * pace))

    def rounds_for(self, share: float) -> int:
        """The fewest rounds that leave at most `share`."""
        return bisect_left(range(1 << 60), True, key=lambda rounds: self.shrinkage(rounds) <= share)
