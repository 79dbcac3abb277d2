"""Whether a program is long and thin, as a plan over many periods is, and the order of variables that shows it."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from optdsl.arrays import Ints, inverse_permutation
from optdsl.conic.program import ConeProgram

_LONG_ROWS = 1000  # with fewer, the simplex method is done before SciPy has been imported
# Stages are looked for from this many entries, this many to a row, and room for this many of the longest row and
# of the longest column. They are there if the band is at most so many rows wide.
_STAGED_ENTRIES, _LEAST_STAGE, _FEWEST_STAGES, _STAGE_WIDTHS = 5000, 8, 3, 6


class Band(NamedTuple):
    """In the reverse Cuthill-McKee order of variables and rows, each entry is at most `width` from the diagonal."""

    variables: Ints
    width: int


_known: WeakKeyDictionary[ConeProgram, Band] = WeakKeyDictionary()  # the choice asks, and then the solver


def is_long(program: ConeProgram) -> bool:
    """Whether n rows and columns fit a band of a width w that is not much more than the root of n.

    Then a factorisation takes n w^2 operations, and the simplex method n steps that may each go through all n.
    """
    bounds = len(program.A.single_entries[0])
    rows, links = len(program.b) - bounds, program.A.nonzeros - bounds
    nodes = rows + len(program.q)
    # With fewer links than nodes there are hardly any cycles, and only those fill in.
    return rows >= _LONG_ROWS and (links < nodes or _band(program).width ** 2 < 4 * nodes)


def stages(program: ConeProgram) -> Ints | None:
    """The variables in the order of their stages, if the program is a chain of dense ones, as in optimal control."""
    A = program.A
    across, down = np.bincount(A.rows, minlength=A.shape[0]), np.bincount(A.columns, minlength=A.shape[1])
    for rows, columns, _ in A.blocks:
        across[rows] += len(columns)
        down[columns] += len(rows)
    across = across[across > 1]
    if program.P.kernels or across.sum() < _STAGED_ENTRIES or (typical := across.mean()) < _LEAST_STAGE:
        return None
    if _FEWEST_STAGES * across.max() > len(down) or _FEWEST_STAGES * down.max() > len(across):
        return None
    band = _known.get(program) or _known.setdefault(program, _band(program))
    return band.variables if band.width <= _STAGE_WIDTHS * typical else None


def _band(program: ConeProgram) -> Band:
    """Rows with one entry do not count. Each node that meets very many others borders the band, and widens it by 1."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    P, A, variables = program.P.flattened, program.A.flattened, len(program.q)
    is_general = np.bincount(A.rows, minlength=A.shape[0]) > 1
    linked, above = is_general[A.rows], P.rows < P.columns
    first = np.concatenate([A.columns[linked], P.rows[above]])
    second = np.concatenate([(is_general.cumsum() + (variables - 1))[A.rows[linked]], P.columns[above]])
    count = variables + int(np.count_nonzero(is_general))
    is_border = np.bincount(first, minlength=count) + np.bincount(second, minlength=count) > 10 * np.sqrt(count)
    if is_border.any():
        inside = ~(is_border[first] | is_border[second])
        first, second = first[inside], second[inside]
    graph = csr_array((np.ones(len(first), np.int8), (first, second)), shape=(count, count))
    order = reverse_cuthill_mckee(graph).astype(np.int64)
    place = inverse_permutation(order)
    width = int(np.abs(place[first] - place[second]).max(initial=0) + np.count_nonzero(is_border))
    order = order[order < variables]
    return Band(np.concatenate([order[~is_border[order]], order[is_border[order]]]), width)
