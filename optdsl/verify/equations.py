"""The linear equations of an active set, solved for a solution near a given point."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from optdsl.arrays import Floats, largest
from optdsl.conic.matrix import Matrix

_Map: TypeAlias = Callable[[Floats], Floats]

DENSE_ORDER = 120  # up to here inverting the whole matrix costs less than looking for structure
# A factorisation that does not pivot for size needs the larger regularisation.
_DENSE_REGULARISATION, _REGULARISATION = 1e-9, 1e-7
_REFINEMENTS = 10
_LIGHT = 16_000  # nonzeros, up to which one sparse factorisation costs less than looking for structure


def solve_nearest(
    P: Matrix, A: Matrix, T: Matrix, weights: Floats, rx: Floats, ru: Floats, inconsistency: float = 0.0
) -> tuple[Floats, Floats]:
    """A short solution of [P, (TA)'; TA, -diag(weights)] (dx, du) = (rx, ru), which may be singular.

    Refining with a regularised factor is the proximal point method, so the null space is left alone. Where
    dependent rows may disagree by about `inconsistency` squared, that much regularisation keeps the solution short.
    Raises `LinAlgError` if the factorisation fails.
    """
    n = len(rx)
    if n + len(ru) <= DENSE_ORDER and A.shape[0] <= 10 * DENSE_ORDER:
        times, inverse = _dense(P.dense(), T.dense() @ A.dense(), weights, inconsistency)
    else:
        G = T.times(A)
        is_light = P.nonzeros + G.nonzeros <= _LIGHT
        times, inverse = (_sparse if is_light else _structured)(P, G, weights, inconsistency)
    wanted = np.concatenate([rx, ru])
    step, first, previous = inverse(wanted), largest(wanted), np.inf
    for _ in range(_REFINEMENTS):
        left = wanted - times(step)
        error = largest(left)
        if not max(1e-15 * first, 1e-20) < error < previous / 2:
            break
        step, previous = step + inverse(left), error
    if not error < 1e100:
        raise np.linalg.LinAlgError("the solution overflows")
    return step[:n], step[n:]


def _dense(P: Floats, G: Floats, weights: Floats, least: float) -> tuple[_Map, _Map]:
    """The product with the matrix, and with the inverse of its regularisation."""
    n = len(P)
    K = np.zeros((n + len(G), n + len(G)))
    K[:n, :n], K[n:, :n], K[:n, n:] = P, G, G.T
    K.ravel()[:: len(K) + 1][n:] = -weights
    shifted = K.copy()
    diagonal = shifted.ravel()[:: len(K) + 1]
    diagonal[:n] += _DENSE_REGULARISATION
    diagonal[n:] -= max(_DENSE_REGULARISATION, least)
    return K.dot, np.linalg.inv(shifted).dot


def _sparse(P: Matrix, G: Matrix, weights: Floats, least: float) -> tuple[_Map, _Map]:
    import qdldl

    P, G, (m, n), shift = P.flattened, G.flattened, G.shape, max(_REGULARISATION, least)
    upper, every = P.rows <= P.columns, np.arange(n + m)
    K = Matrix.assemble(
        (n + m, n + m),
        np.concatenate([P.rows[upper], G.columns, every]),
        np.concatenate([P.columns[upper], G.rows + n, every]),
        np.concatenate([P.values[upper], G.values, np.full(n, shift), -shift - weights]),
    )
    try:
        return _product(P, G, weights), qdldl.Solver(K.to_scipy(), upper=True).solve
    except RuntimeError as failure:  # a pivot of 0
        raise np.linalg.LinAlgError(str(failure)) from None


def _structured(P: Matrix, G: Matrix, weights: Floats, least: float) -> tuple[_Map, _Map]:
    from optdsl.barrier.newton import linear_system

    n, solve = G.shape[1], linear_system(P, G, weights, max(_REGULARISATION, least))
    return _product(P, G, weights), lambda wanted: np.concatenate(solve(wanted[:n], wanted[n:]))


def _product(P: Matrix, G: Matrix, weights: Floats) -> _Map:
    def times(step: Floats) -> Floats:
        x, u = step[: G.shape[1]], step[G.shape[1] :]
        return np.concatenate([P @ x + G.transposed_times(u), G @ x - weights * u])

    return times
