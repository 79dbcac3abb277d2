"""Whether a matrix is semidefinite, with the proof either way: a factor, or a direction of negative curvature.

Every test is made on D Q D with D chosen to put ones on the diagonal, so that no choice of units changes the answer.
"""

from __future__ import annotations

from functools import cached_property
from math import isqrt
from typing import NamedTuple

import numpy as np

from optdsl.arrays import Floats, Ints, Sparse
from optdsl.atoms.affine import diagonal, diagonal_matrix
from optdsl.atoms.symmetry import excess_asymmetry
from optdsl.diagnostics import error
from optdsl.model.algebra import matvec
from optdsl.model.constants import KernelConstant, SparseConstant
from optdsl.model.expression import Constant, Expression

# Rounding in the entries moves an eigenvalue of the scaled matrix by less than this for each entry in a row.
_NOISE = 1e-13
_FACTOR_ERROR = 1e-8
# A sparse matrix up to this order is treated as dense, which is quicker than importing SciPy.
_SMALL = 200


class Direction(NamedTuple):
    """A unit vector v and v'Qv, which is the least eigenvalue or, if not `is_least`, an upper bound on it."""

    vector: Floats
    curvature: float
    is_least: bool


class _Elimination(NamedTuple):
    """S[order][:, order] = L diag(pivots) L'."""

    lower: Sparse
    pivots: Floats
    order: Ints


def is_psd(matrix: Constant) -> bool:
    """Whether every matrix in the last two axes is symmetric and positive semidefinite, up to rounding."""
    return is_symmetric(matrix) and Form(matrix).sign == 1


def is_symmetric(matrix: Constant) -> bool:
    """Up to rounding, judged for each entry by its own size and that of the diagonal in its row and column."""
    if _is_mercer(matrix):
        return True
    roots = np.sqrt(np.abs(diagonal(matrix).compute()))
    if isinstance(matrix, SparseConstant):
        rows, columns = np.divmod(matrix.places, matrix.shape[-1])
        entries, mirrored = matrix.entries, matrix.transpose().take(matrix.places).compute()
        of_row, of_column = roots.take(rows), roots.take(rows - rows % matrix.shape[-1] + columns)
    else:
        entries, mirrored, of_row, of_column = matrix.value, matrix.value.mT, roots[..., None], roots[..., None, :]
    return bool((excess_asymmetry(entries, mirrored, of_row, of_column) <= 0).all())


def _is_mercer(matrix: Constant) -> bool:
    return isinstance(matrix, KernelConstant) and matrix.kernel.is_psd


def stored_entries(matrix: Constant) -> Floats:
    return matrix.entries if isinstance(matrix, SparseConstant) else matrix.value


def _constant(expression: Expression) -> Constant:
    assert isinstance(expression, Constant)
    return expression


class Form:
    """The quadratic form of a square matrix, or of a stack of them. Each question is worked out once, when asked."""

    def __init__(self, matrix: Constant) -> None:
        self.given, self.order = matrix, matrix.shape[-1]

    @cached_property
    def matrix(self) -> Constant:
        """The symmetric part, which has the same form."""
        given = self.given
        if _is_mercer(given):
            return given
        if isinstance(given, SparseConstant) and self.order > _SMALL:
            return _constant((given + given.transpose()) * 0.5)
        value = given.value
        return Constant(value if np.array_equal(value, value.mT) else (value + value.mT) / 2)

    @cached_property
    def sign(self) -> int:
        """1 if it is positive semidefinite, -1 if it is negative semidefinite and not zero, and otherwise 0."""
        if _is_mercer(self.given):
            return 1
        if self._diagonal.min(initial=0) < 0 < self._diagonal.max(initial=0):
            return 0
        if not np.isfinite(stored_entries(self.matrix)).all() or self._has_bare_entry():
            return 0
        return self._side if self._is_diagonal or self._has_cholesky() else 0

    @property
    def is_zero(self) -> bool:
        return not _is_mercer(self.given) and not self._diagonal.any() and self.sign == 1

    @cached_property
    def semidefinite(self) -> Constant:
        """The matrix times its sign."""
        return self.matrix if self.sign > 0 else _constant(-self.matrix)

    @cached_property
    def factor(self) -> Constant:
        """F with F'F equal to `semidefinite`."""
        if isinstance(self.given, KernelConstant) and _is_mercer(self.given):
            kernel = self.given.kernel
            if kernel.kind == "polynomial" and kernel.degree == 1:
                offsets = np.full((int(kernel.offset > 0), self.order), np.sqrt(kernel.offset))
                return Constant(np.vstack([kernel.left.T, offsets]) if len(offsets) else kernel.left.T)
        if self._is_diagonal:
            return _constant(diagonal_matrix(Constant(np.sqrt(np.abs(self._diagonal)))))
        factor = self._sparse_factor() if self._is_sparse else self._dense_factor()
        if not self._is_factor(factor):
            hint = "if it is F'F for a matrix F that you have, write ||F*x||^2"
            raise error("data", "the matrix of this quadratic form could not be factored accurately", hint=hint)
        return factor

    def negative_direction(self) -> Direction:
        """For one matrix that is not positive semidefinite."""
        if self._is_sparse:
            return self._direction(self._saddle() if self._has_bare_entry() else self._sparse_direction())
        values, vectors = np.linalg.eigh(self.matrix.value)
        if values[0] < -self._shift * np.abs(values).max():
            return Direction(vectors[:, 0], float(values[0]), True)
        # The eigenvalue is lost in the rounding of the large entries, and shows only after scaling.
        if self._has_bare_entry():
            return self._direction(self._saddle())
        return self._direction(np.linalg.eigh(self._scaled_dense(1))[1][:, 0] / self._roots)

    def _direction(self, vector: Floats) -> Direction:
        vector = vector / np.linalg.norm(vector)
        return Direction(vector, float(vector @ matvec(self.matrix, Constant(vector)).compute()), False)

    @cached_property
    def _diagonal(self) -> Floats:
        return diagonal(self.matrix).compute()

    @cached_property
    def _side(self) -> int:
        """The only sign that the diagonal leaves possible."""
        return -1 if (self._diagonal < 0).any() else 1

    @cached_property
    def _roots(self) -> Floats:
        return np.where(self._diagonal == 0, 1.0, np.sqrt(np.abs(self._diagonal)))

    @cached_property
    def _is_diagonal(self) -> bool:
        return bool(np.count_nonzero(stored_entries(self.matrix)) == np.count_nonzero(self._diagonal))

    @property
    def _is_sparse(self) -> bool:
        return isinstance(self.matrix, SparseConstant) and self.matrix.ndim == 2 and self.order > _SMALL

    def _has_bare_entry(self) -> bool:
        """Whether a row with 0 on the diagonal has another entry, which makes a saddle however small it is."""
        return not self._diagonal.all() and bool(stored_entries(self._bare_rows).any())

    @cached_property
    def _bare_rows(self) -> Constant:
        return _constant(self.matrix.take_rows(np.flatnonzero(self._diagonal == 0), self.matrix.ndim - 1))

    def _saddle(self) -> Floats:
        """With Q[i, i] = 0 and q = Q[i, j], the form is Q[j, j] + 2tq at e_j + t e_i."""
        entries = stored_entries(self._bare_rows).ravel()
        largest = np.abs(entries).argmax()
        place = self._bare_rows.places[largest] if isinstance(self._bare_rows, SparseConstant) else largest
        row, j = divmod(int(place), self.order)
        vector, q = np.zeros(self.order), entries[largest]
        vector[j], vector[np.flatnonzero(self._diagonal == 0)[row]] = 1.0, -(abs(self._diagonal[j]) + abs(q)) / q
        return vector

    @cached_property
    def _shift(self) -> float:
        if not self._is_sparse:
            return _NOISE * self.order
        return _NOISE * max(isqrt(self.order), len(stored_entries(self.matrix)) // self.order)

    def _scaled_dense(self, side: int, shift: float = 0.0) -> Floats:
        scaled = self.matrix.value / (side * self._roots[..., None])
        scaled /= self._roots[..., None, :]
        np.einsum("...ii->...i", scaled)[...] += shift
        return scaled

    def _has_cholesky(self) -> bool:
        if self._is_sparse:
            return self._elimination is not None and bool((self._elimination.pivots > 0).all())
        return _cholesky(self._scaled_dense(self._side, self._shift)) is not None

    def _dense_factor(self) -> Constant:
        scaled = self._scaled_dense(self._side)
        lower = _cholesky(scaled)
        if lower is None or np.einsum("...ii->...i", lower).min() ** 2 <= self._shift:
            values, vectors = np.linalg.eigh(scaled)
            is_real = values > np.minimum(self._shift, 8 * np.finfo(np.float64).eps * values[..., -1:])
            rank = int(is_real.sum(-1).max())
            lower = (vectors * np.sqrt(np.where(is_real, values, 0.0))[..., None, :])[..., self.order - rank :]
        return Constant(lower.mT * np.sqrt(np.abs(self._diagonal))[..., None, :])

    @cached_property
    def _elimination(self) -> _Elimination | None:
        return self._eliminate(self._side, self._shift)

    def _eliminate(self, side: int, shift: Floats | float) -> _Elimination | None:
        """Of the scaled matrix with `shift` added to its diagonal; None at a zero pivot."""
        import qdldl
        from scipy.sparse import diags_array, eye_array, triu

        assert isinstance(self.matrix, SparseConstant)
        scale, shifts = diags_array(1 / self._roots), diags_array(np.broadcast_to(shift, self.order))
        scaled = side * scale @ self.matrix.to_scipy(self.order, self.order) @ scale + shifts
        try:
            lower, pivots, order = qdldl.Solver(triu(scaled, format="csc"), upper=True).factors()
        except RuntimeError:
            return None
        return _Elimination(eye_array(self.order) + lower, pivots, order)

    def _sparse_factor(self) -> Constant:
        """Without the shift if possible, since that would curve the directions in which the form is flat.

        A pivot that grows with the shift stands for a 0, and then so does its whole column. Adding 1 there makes the
        matrix definite and changes no other column.
        """
        shifted, doubled = self._elimination, self._eliminate(self._side, 2 * self._shift)
        assert shifted is not None and doubled is not None
        is_flat = doubled.pivots > 1.5 * shifted.pivots
        exact = self._eliminate(self._side, is_flat[shifted.order.argsort()].astype(np.float64))
        if exact is not None and (exact.pivots > 0).all():
            factor = self._rows_of(exact, np.flatnonzero(~is_flat))
            if self._is_factor(factor):
                return factor
        return self._rows_of(shifted, np.arange(self.order))

    def _rows_of(self, elimination: _Elimination, kept: Ints) -> Constant:
        entries = elimination.lower[:, kept].tocoo()
        rows, columns = entries.col.astype(np.int64), elimination.order[entries.row]
        values = entries.data * np.sqrt(elimination.pivots[kept[rows]] * np.abs(self._diagonal[columns]))
        return SparseConstant((len(kept), self.order), rows * self.order + columns, values)

    def _sparse_direction(self) -> Floats:
        """With L'v the unit vector at the first negative pivot, v'Sv is that pivot."""
        from scipy.sparse.linalg import eigsh, spsolve_triangular

        assert isinstance(self.matrix, SparseConstant)
        elimination = self._elimination if self._side > 0 else self._eliminate(1, self._shift)
        if elimination is None:
            matrix = self.matrix.to_scipy(self.order, self.order)
            return np.asarray(eigsh(matrix, 1, which="SA", tol=1e-3, v0=np.cos(np.arange(self.order)))[1][:, 0])
        lower, pivots, order = elimination
        unit, vector = np.zeros(self.order), np.empty(self.order)
        unit[(pivots < 0).argmax()] = 1.0
        vector[order] = spsolve_triangular(lower.T.tocsr(), unit, lower=False)
        return vector / self._roots

    def _is_factor(self, factor: Constant) -> bool:
        """Compares F'F with the matrix on a vector that gives every row the same weight."""
        probe = Constant(np.cos(np.arange(self.order)) / self._roots)
        wanted = matvec(self.semidefinite, probe).compute() / self._roots
        found = matvec(factor.transpose(), matvec(factor, probe)).compute() / self._roots
        return bool(np.abs(found - wanted).max() <= _FACTOR_ERROR * max(1.0, np.abs(wanted).max()))


def _cholesky(matrix: Floats) -> Floats | None:
    try:
        return np.linalg.cholesky(matrix).astype(np.float64, copy=False)
    except np.linalg.LinAlgError:
        return None
