"""A linear program by PIQP, with a vertex from HiGHS wherever the optimum may not be unique.

An interior method ends in the middle of a tie, where a battery charges and discharges at once.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optdsl.arrays import inverse_permutation
from optdsl.conic.matrix import Matrix
from optdsl.conic.program import Claim, ConeProgram, Cones, Settings
from optdsl.solvers import piqp


def solve(program: ConeProgram, settings: Settings) -> Claim:
    claim = piqp.solve(program, settings)
    if claim.status != "optimal" or claim.x is None or claim.z is None:
        return claim
    is_loose = claim.z <= program.b - program.A @ claim.x
    is_loose[: program.cones.zero] = False
    loose = int(np.count_nonzero(is_loose))
    # Each tie takes one from the number of tight rows, and each freedom in the multipliers adds one.
    if len(program.b) - loose == len(program.q):
        return claim
    from optdsl.solvers import highs

    order, A = is_loose.argsort(kind="stable"), program.A.flattened
    A = Matrix.assemble(A.shape, inverse_permutation(order)[A.rows], A.columns, A.values)
    face = replace(program.without_objective(), A=A, b=program.b[order], cones=Cones(len(order) - loose, loose))
    vertex = highs.solve(face, settings)
    if vertex.status != "optimal":
        return Claim("limit" if vertex.status == "limit" else "inaccurate")
    return replace(claim, x=vertex.x)
