"""The relative errors of a point in the KKT conditions of a cone program.

The program should be scaled: its units are the last resort for an equation that has no size of its own.
"""

from __future__ import annotations

import numpy as np

from optdsl.arrays import Floats, largest
from optdsl.conic.membership import congruent, into_cone
from optdsl.conic.program import ConeProgram, Cones
from optdsl.verify.outcome import Residuals
from optdsl.verify.sizes import BORROWED, TINY, equation_sizes, variable_sizes

# An error this small against an equation's own terms is reported as it is, without the search for other sizes.
SETTLED = 1e-11
# The share of its terms below which a cancelling objective is not expected to keep its relative accuracy.
_CANCELLED = 1e-6
_NEARLY_ZERO = 1e-4
_SLIDING = 1e-3  # log(x) gains more than this share of itself at any x that can be stored


@np.errstate(all="ignore")
def measure(
    program: ConeProgram, x: Floats, z: Floats, outgrowth: Floats | float = 1.0, settled: float = SETTLED
) -> Residuals:
    """z must lie in K*. `outgrowth` is above 1 for a variable that is so much larger than the model suggests.

    With s the point of K next to b - Ax, d = s - (b - Ax) and r = Px + q + A'z, the objective differs from the
    dual objective by s'z - d'z + r'x. The gap adds the absolute values of these terms, so that they cannot cancel.
    Weighing d by z refuses a tiny violation that buys a much better objective; weighing r by x refuses a far-off
    point on a slope that flattens for ever, as in `maximize log(x)`.
    """
    magnitudes, Px = np.abs(x), program.P @ x
    curvature = program.P.row_magnitudes(magnitudes)
    far = magnitudes * (outgrowth > 1)
    is_escaping = not program.cones.is_polyhedral and np.count_nonzero(far) > 0
    # With no objective to drive it, a point goes far out to come ever nearer to what it cannot meet: exp(x) <= 0.
    primal, s, moved, terms = _feasibility(program, x, settled if not is_escaping or program.has_objective else np.inf)
    r = np.abs(Px + program.q + program.A.transposed_times(z))
    dual = _stationarity(program, z, r, curvature, settled)
    if is_escaping:
        dual = max(dual, _sliding(program, far, np.abs(z) * terms, r, curvature))

    slackness = abs(float(s @ z))
    violation = moved * z
    if not program.cones.is_polyhedral:
        violation = np.add.reduceat(violation, program.cones.starts)
    error = slackness + float(np.abs(violation).sum() + r @ magnitudes)
    # The plain difference is no larger, unless rounding has swallowed a small variable beside a huge one in s.
    error = max(error, abs(float(x @ (Px + program.q) + program.b @ z)))
    varying = float(x @ (Px / 2 + program.q))
    value = min(abs(varying), abs(varying + program.constant))  # a constant must not hide an error
    # Nor must huge terms that cancel, from a point that has drifted along a flat direction.
    parts = float(np.where(curvature > 0, magnitudes, magnitudes / outgrowth) @ (np.abs(program.q) + curvature))
    size = value + _CANCELLED * parts + TINY
    if error > settled * size:
        # An optimal value of 0 has no relative error. It is enough that value and error are both negligible.
        reach = _objective_reach(program, terms)
        whole = max(_NEARLY_ZERO * parts, _CANCELLED * reach) if parts else BORROWED * reach
        size = max(size, whole * error / (value + error))
    return Residuals(primal, dual, slackness / size, error / size)


@np.errstate(all="ignore")
def infeasibility(program: ConeProgram, x: Floats) -> float:
    return _feasibility(program, x, SETTLED)[0]


def _feasibility(program: ConeProgram, x: Floats, settled: float) -> tuple[float, Floats, Floats, Floats]:
    """The relative error, the point s of K next to b - Ax, the step from there to s, and each row's largest term."""
    A, b, cones = program.A, program.b, program.cones
    slack = b - A @ x
    terms = np.maximum(A.row_magnitudes(np.abs(x)), np.abs(b))

    def against(sizes: Floats) -> tuple[float, Floats, Floats, Floats]:
        sizes = congruent(cones, _shared(cones, sizes, semidefinite=False))
        s = into_cone(cones, slack, sizes)
        moved = s - slack
        return largest(moved / sizes), s, moved, terms

    strict = against(terms + TINY)
    if not strict[0] > settled:
        return strict
    sizes = equation_sizes(A, b, terms, largest(x))
    return against(np.where(b == 0, np.maximum(sizes, BORROWED * _shared(cones, terms)), sizes))


def _stationarity(program: ConeProgram, z: Floats, r: Floats, curvature: Floats, settled: float) -> float:
    terms = program.A.column_magnitudes(_shared(program.cones, np.abs(z)))
    terms = np.maximum(np.maximum(terms, curvature), np.abs(program.q))
    strict = largest(r / (terms + TINY))
    if strict <= settled:
        return strict
    return largest(r / equation_sizes(program.A.transposed, program.q, terms, max(largest(z), largest(curvature))))


def _sliding(program: ConeProgram, magnitudes: Floats, work: Floats, r: Floats, curvature: Floats) -> float:
    """What doubling a variable would gain, as a share of the terms of the Lagrangian that hold it; 0 if slight.

    In `maximize log(x) + y` with y <= 1e6, the gain is nothing beside the objective, and yet it never ends.
    """
    cones, A = program.cones, program.A
    work = cones.largest(work)
    curved = work[cones.linear :]
    local = np.maximum(A.column_peaks(work), magnitudes * np.maximum(np.abs(program.q), curvature))
    share = largest(r * magnitudes / np.maximum(local, curved[curved > 0].min(initial=np.inf)))
    return share if share > _SLIDING else 0.0


def _objective_reach(program: ConeProgram, terms: Floats) -> float:
    """The objective's smallest term when each variable is as large as the constants of the constraints suggest.

    The largest would let one huge penalty, on a variable that stays at 0, excuse any error in the other terms.
    """
    constants = _shared(program.cones, np.abs(program.b))
    logarithms, ones, _ = constants[program.cones.layout.exponential].reshape(-1, 3).T
    np.maximum(logarithms, ones, out=logarithms)  # a logarithm has a size of 1 even where it is 0
    sizes = variable_sizes(program.A, constants, np.where(constants > 0, constants, terms))
    sizes = np.where(np.isfinite(sizes), np.minimum(sizes, 1), 0)
    reach = sizes * (np.abs(program.q) + program.P.diagonal() * sizes)
    return float(reach[reach > 0].min()) if reach.any() else 0.0


def _shared(cones: Cones, sizes: Floats, semidefinite: bool = True) -> Floats:
    """Rotations mix the rows of a second-order or semidefinite cone, so each takes the largest size among them."""
    parts = cones.layout.second_order + (cones.layout.semidefinite if semidefinite else ())
    if not parts:
        return sizes
    shared, whole = sizes.copy(), cones.largest(sizes)
    for rows in parts:
        shared[rows] = whole[rows]
    return shared
