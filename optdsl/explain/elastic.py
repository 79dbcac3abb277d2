"""A cone program whose right-hand sides can give way."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from optdsl.arrays import Floats, Ints
from optdsl.conic.matrix import Matrix
from optdsl.conic.packing import pack
from optdsl.conic.program import ConeProgram, Cones


def inside(cones: Cones) -> Floats:
    """A point inside each cone, and 0 for the equalities. Adding enough of it to b meets any inequality."""
    return np.concatenate(
        [
            np.arange(cones.linear) >= cones.zero,
            *(np.tile(np.arange(size) == 0, number) for size, number in cones.second_order),
            np.tile([-1.0, 1.0, 1.0], cones.exponential),
            np.tile([1.0, 1.0, 0.0], len(cones.power)),
            *(np.tile(pack(np.eye(order)), number) for order, number in cones.semidefinite),
        ]
    )


def elastic(program: ConeProgram, rows: Ints, changes: Ints, values: Floats, least: Floats) -> ConeProgram:
    """Minimize the sum of new unknowns u >= least, where entry k adds values[k] * u[changes[k]] to b[rows[k]].

    They are the last columns, and their bounds the last nonnegative rows.
    """
    A, cones, width, count = program.A, program.cones, len(program.q), len(least)
    new = np.arange(count)

    def moved(old: Ints) -> Ints:
        return old + count * (old >= cones.linear)

    return ConeProgram(
        Matrix.zero((width + count, width + count)),
        np.concatenate([np.zeros(width), np.ones(count)]),
        Matrix.assemble(
            (len(program.b) + count, width + count),
            np.concatenate([moved(A.rows), moved(rows), cones.linear + new]),
            np.concatenate([A.columns, width + changes, width + new]),
            np.concatenate([A.values, -values, -np.ones(count)]),
            tuple(block._replace(rows=moved(block.rows)) for block in A.blocks),
        ),
        np.insert(program.b, cones.linear, -least),
        replace(cones, nonnegative=cones.nonnegative + count),
        integers=program.integers,
    )
