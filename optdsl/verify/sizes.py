"""What the error in an equation Mv = c is measured against.

Each equation is measured against its own largest term, which no change of units affects. That alone would refuse
v[j] >= 0 at v[j] = -1e-17, whose only term is noise. So an equation without a constant may borrow a size: through
its variables, from the equations that do have one. Always the smallest size on offer is borrowed, so that one
huge number in a model does not excuse errors elsewhere.
"""

from __future__ import annotations

import numpy as np

from optdsl.arrays import Floats
from optdsl.conic.matrix import Matrix

TINY = 1e-150  # stands for a size of 0
NOISE = 1e-13  # a number this much smaller than those around it is rounding error
BORROWED = 1e-2  # the share of a borrowed size that counts
_HOPS = 3
# Terms that cancel excuse an error only so far: x - y >= 1 does not hold at x = y = 1e7.
_BEYOND_CONSTANT, _DESPITE_CANCELLING = 1e3, 1e-5


def equation_sizes(M: Matrix, constants: Floats, terms: Floats, ceiling: float) -> Floats:
    """The size of each row of M, given its largest term. No variable lends more than `ceiling`."""
    constants = _significant(constants, ceiling)
    offered = np.minimum(_smallest_terms(M, variable_sizes(M, constants, terms)), ceiling * _coefficients(M))
    own = np.minimum(terms, _BEYOND_CONSTANT * constants + _DESPITE_CANCELLING * terms)
    return np.where(constants > 0, own, np.maximum(terms, BORROWED * offered)) + TINY


def variable_sizes(M: Matrix, constants: Floats, terms: Floats) -> Floats:
    """How far each variable can move before some equation changes by its own size; inf if none has a size."""
    sizes = np.where(constants != 0, terms, np.inf)
    variables = 1 / M.column_magnitudes(1 / sizes)
    for _ in range(_HOPS):
        sizes = np.where(constants != 0, terms, np.maximum(terms, _smallest_terms(M, variables)))
        variables = np.minimum(variables, 1 / M.column_magnitudes(1 / sizes))
    return variables


def _significant(constants: Floats, ceiling: float) -> Floats:
    constants = np.abs(constants)
    return np.where(constants > NOISE * min(ceiling, 1), constants, 0)


def _coefficients(M: Matrix) -> Floats:
    return M.row_magnitudes(np.ones(M.shape[1]))


def _smallest_terms(M: Matrix, variables: Floats) -> Floats:
    """Dense blocks are left out, since some entry of theirs is always near 0."""
    smallest = np.full(M.shape[0], np.inf)
    np.minimum.at(smallest, M.rows, np.abs(M.values) * variables[M.columns])
    return smallest
