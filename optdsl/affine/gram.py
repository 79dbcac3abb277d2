"""Tall dense data inside a sum of squares, reduced by one `syrk` so that its rows never reach the solver."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optdsl.affine.affine import Affine, with_blocks
from optdsl.arrays import Floats, Ints, add_block
from optdsl.conic.matrix import DenseBlock

_DENSE_FILL = 4  # the most entries of the dense matrix for each coefficient
# E'E has the square of E's condition number, so it is used only if its pivots stay above this share of the diagonal.
_SMALLEST_PIVOT = 1e-7


class Gram(NamedTuple):
    """For e = Ex + c over these columns, with rows that have been weighted: E'E = LL', and E'c."""

    columns: Ints
    matrix: Floats
    lower: Floats
    cross: Floats


def gram(e: Affine, roots: Floats | None = None, tallness: int = 1) -> Gram | None:
    """Of the rows times `roots`. None unless E is dense, well conditioned, and so many times as tall as wide."""
    rows, columns, values = e.entries()
    used = np.unique(np.concatenate([columns, *(block.columns for block in e.blocks)]))
    stored = len(values) + sum(block.values.size for block in e.blocks)
    if not 0 < tallness * len(used) <= e.size or e.size * len(used) > _DENSE_FILL * stored:
        return None
    E, constant = np.zeros((e.size, len(used))), e.constant
    for block in e.blocks:
        add_block(E, block.rows, used.searchsorted(block.columns), block.values)
    np.add.at(E, (rows, used.searchsorted(columns)), values)
    if roots is not None:
        E *= roots[:, None]
        constant = roots * constant
    matrix = E.T @ E
    try:
        lower = np.linalg.cholesky(matrix).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        return None
    is_sound = (lower.diagonal() ** 2 > _SMALLEST_PIVOT * matrix.diagonal()).all()
    return Gram(used, matrix, lower, constant @ E) if is_sound else None


def shortened(e: Affine) -> Affine:
    """A vector with the same norm: if e has tall data, (L'x + d, r) where Ld = E'c and r^2 = c'c - d'd."""
    if not e.blocks or not (found := gram(e, tallness=2)):
        return e
    d, square = np.linalg.solve(found.lower, found.cross), e.constant @ e.constant
    if not (rest := square - d @ d) >= _SMALLEST_PIVOT * square:  # a close fit, whose residual would be rounding
        return e
    return with_blocks(np.append(d, np.sqrt(rest)), [], [DenseBlock(np.arange(len(d)), found.columns, found.lower.T)])
