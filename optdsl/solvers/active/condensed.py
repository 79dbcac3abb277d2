"""A small program with its variables and equations eliminated, so that a step solves for the multipliers alone.

With K = [P E'; E 0] for the equations E, and G for the inequalities, the slacks are s = s0 + Hz, where s0 belongs
to the minimum without inequalities and H = [G 0] inverse(K) [G 0]'. Only s0 depends on q and b.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optdsl.arrays import Bools, Floats, largest
from optdsl.conic.matrix import Matrix
from optdsl.conic.program import ConeProgram

_MOST_UNKNOWNS, _MOST_INEQUALITIES = 128, 256
_WORST_CONDITION = 1e7


class _Eliminated(NamedTuple):
    inverse: Floats
    G: Floats
    response: Floats  # inverse(K) [G 0]'
    H: Floats


class Condensed:
    patience = 12

    def __init__(self, program: ConeProgram, eliminated: _Eliminated) -> None:
        self._eliminated, self._variables = eliminated, len(program.q)
        equations = program.cones.zero
        self._free = eliminated.inverse @ np.concatenate([-program.q, program.b[:equations]])
        self._slacks = program.b[equations:] - eliminated.G @ self._free[: self._variables]
        self._z = np.zeros(len(self._slacks))

    def margins(self, is_binding: Bools) -> Floats:
        binding = is_binding.nonzero()[0]
        if not len(binding):
            self._z[:] = 0
            return self._slacks
        rows = self._eliminated.H.take(binding, axis=0)
        prices = np.linalg.solve(rows.take(binding, axis=1), -self._slacks[binding])
        margins: Floats = self._slacks + prices @ rows
        self._z[:] = 0
        margins[binding] = self._z[binding] = prices
        return margins

    def rough_x(self) -> Floats:
        return self.point()[0]

    def point(self) -> tuple[Floats, Floats]:
        unknowns = self._free - self._eliminated.response @ self._z
        return unknowns[: self._variables], np.concatenate([unknowns[self._variables :], self._z])


def condensed(program: ConeProgram) -> Condensed | None:
    """None if the program is too large, or has no unique minimum without its inequalities."""
    if len(program.q) + program.cones.zero > _MOST_UNKNOWNS or program.cones.nonnegative > _MOST_INEQUALITIES:
        return None
    P, A, equations = program.P, program.A, program.cones.zero
    eliminated = A.remember((P, equations), lambda: _eliminated(P, A, equations))
    return eliminated and Condensed(program, eliminated)


def _eliminated(P: Matrix, A: Matrix, equations: int) -> _Eliminated | None:
    n, rows = P.shape[0], A.dense()
    K = np.zeros((n + equations, n + equations))
    K[:n, :n], K[n:, :n], K[:n, n:] = P.dense(), rows[:equations], rows[:equations].T
    try:
        inverse = np.linalg.inv(K)
    except np.linalg.LinAlgError:
        return None
    if not largest(K) * largest(inverse) < _WORST_CONDITION:
        return None
    G = rows[equations:]
    response = inverse[:, :n] @ G.T
    return _Eliminated(inverse, G, response, G @ response[:n])
