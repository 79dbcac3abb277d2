"""The least change of right-hand sides that makes an infeasible program feasible."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optdsl.arrays import Floats, Ints, sum_by
from optdsl.conic.matrix import Matrix
from optdsl.conic.membership import inside
from optdsl.conic.program import ConeProgram, Cones, Settings
from optdsl.explain.elastic import elastic
from optdsl.solvers.band import is_long
from optdsl.verify.checked import solve_checked
from optdsl.verify.outcome import Outcome

# A change costs 1 a unit, so one whose multiplier is above this is zero but for the solver's error.
_HELD_AT_ZERO = 1e-3


def smallest_relaxation(program: ConeProgram, member_of_row: Ints, solver: str, settings: Settings) -> Floats | None:
    """What to add to b, of least total size, with 0 wherever `member_of_row` is -1.

    An equality moves either way, an inequality outwards and a semidefinite constraint by a multiple of the identity.
    None if there was no checked answer, as when the domains of functions conflict by themselves.
    """
    cones, direction = program.cones, inside(program.cones)
    direction[: cones.zero] = 1
    moving = np.flatnonzero(direction * (member_of_row >= 0))
    moving_cones, changes = np.unique(cones.cone_of_row[moving], return_inverse=True)
    equalities = moving[moving < cones.zero]
    rows, values = np.concatenate([moving, equalities]), np.concatenate([direction[moving], -direction[equalities]])
    changes = np.concatenate([changes, len(moving_cones) + np.arange(len(equalities))])
    relaxed = elastic(program, rows, changes, values, np.zeros(len(moving_cones) + len(equalities)))
    settings = Settings(settings.tolerance, settings.deadline)
    outcome = _through_interior(relaxed, settings) if relaxed.problem_class == "LP" and is_long(relaxed) else None
    # The simplex method ends at a vertex, where few constraints change; others spread the change over ties.
    outcome = outcome or solve_checked(relaxed, "highs" if cones.is_polyhedral else solver, settings)
    if outcome.status != "optimal" or outcome.x is None:
        return None
    amounts = np.maximum(outcome.x[len(program.q) :], 0)
    if outcome.z is not None:
        amounts[outcome.z[cones.linear : cones.linear + len(amounts)] > _HELD_AT_ZERO] = 0
    return sum_by(rows, values * amounts[changes], len(program.b))


def _through_interior(program: ConeProgram, settings: Settings) -> Outcome | None:
    """An optimal vertex of a linear program: any vertex at which the rows that an interior method prices are tight."""
    interior = solve_checked(program, "piqp", settings)
    if interior.status != "optimal" or interior.x is None or interior.z is None:
        return None
    is_loose = interior.z <= np.maximum(program.b - program.A @ interior.x, 0)
    is_loose[: program.cones.zero] = False
    order, loose = np.argsort(is_loose, kind="stable"), int(is_loose.sum())
    A = Matrix.from_scipy(program.A.to_scipy().tocsr()[order])
    face = replace(program.without_objective(), A=A, b=program.b[order], cones=Cones(len(order) - loose, loose))
    vertex = solve_checked(face, "highs", settings)
    if vertex.status != "optimal" or vertex.x is None:
        return None
    is_optimal = program.q @ vertex.x <= (1 + settings.tolerance) * (program.q @ interior.x)
    return replace(interior, x=vertex.x) if is_optimal else None
