"""The quadratic part of the objective, collected from the squares and quadratic forms that only it uses."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from optdsl.affine.affine import Affine, Entries, with_blocks
from optdsl.affine.gram import gram
from optdsl.arrays import Floats, Ints, join
from optdsl.conic.matrix import SMALLEST_BLOCK, DenseBlock, KernelBlock
from optdsl.model.constants import KernelConstant, SparseConstant
from optdsl.model.expression import Constant

# Multiplying squares out pays while it makes at most this many entries from each coefficient.
_SPARSE_FILL = 2


class Quadratic:
    """Accumulates x'Px / 2 + linear terms. `name` gives new columns that equal an affine function."""

    def __init__(self, name: Callable[[Affine], Ints]) -> None:
        self._name = name
        self.entries: list[Entries] = []
        self.blocks: list[DenseBlock] = []
        self.kernels: list[KernelBlock] = []
        self.linear: list[tuple[Ints, Floats]] = []
        self.constant = 0.0

    def add_squares(self, e: Affine, weights: Floats) -> None:
        """Adds sum(weights * e^2)."""
        if not e.blocks and len(e.parts) == 1 and e.parts[0].rows is None:
            _, columns, values = e.parts[0]
            self.entries.append(Entries(columns, columns, 2 * weights * values * values))
            self._add_offset(e.constant, weights, columns, values * weights * e.constant)
        elif not (self._add_sparse_squares(e, weights) or self._add_gram_matrix(e, weights)):
            self.add_squares(Affine.of_columns(self._name(e)), weights)

    def _add_offset(self, offset: Floats, weights: Floats, columns: Ints, half_gradient: Floats) -> None:
        if np.count_nonzero(offset):
            self.linear.append((columns, 2 * half_gradient))
            self.constant += float(offset @ (weights * offset))

    def _add_sparse_squares(self, e: Affine, weights: Floats) -> bool:
        if e.blocks:
            return False
        rows, columns, values = e.merged().entries()
        if np.square(np.bincount(rows)).sum() > _SPARSE_FILL * len(rows):
            return False
        one, other = join(rows, rows, e.size)
        self.entries.append(Entries(columns[one], columns[other], 2 * weights[rows[one]] * values[one] * values[other]))
        self._add_offset(e.constant, weights, columns, values * (weights * e.constant)[rows])
        return True

    def _add_gram_matrix(self, e: Affine, weights: Floats) -> bool:
        if found := gram(e, np.sqrt(2 * weights)):
            self._add_dense(found.columns, found.matrix)
            self._add_offset(e.constant, weights, found.columns, found.c @ found.E / 2)
        return found is not None

    def _add_dense(self, columns: Ints, matrix: Floats) -> None:
        placed = with_blocks(np.zeros(0), [], [DenseBlock(columns, columns, matrix)])
        self.entries += placed.parts
        self.blocks += placed.blocks

    def add_form(self, e: Affine, matrix: Constant, weight: float) -> None:
        """Adds weight * e'Qe."""
        rows, columns, values = e.merged().entries()
        is_plain = not e.blocks and np.array_equal(rows, np.arange(e.size)) and len(np.unique(columns)) == e.size
        if not is_plain or e.constant.any():
            columns, values = self._name(e), np.ones(e.size)
        values = values * np.sqrt(2 * weight)
        if isinstance(matrix, KernelConstant) and matrix.size >= SMALLEST_BLOCK:
            self.kernels.append(KernelBlock(columns, values, matrix.kernel))
        elif isinstance(matrix, SparseConstant):
            one, other = np.divmod(matrix.places, e.size)
            self.entries.append(Entries(columns[one], columns[other], matrix.entries * values[one] * values[other]))
        else:
            scaled = matrix.value.reshape(e.size, e.size) * values
            scaled *= values[:, None]
            self._add_dense(columns, scaled)
