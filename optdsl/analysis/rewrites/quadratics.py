"""Collects all the terms of degree two in each entry of a sum into one quadratic form, and like terms into one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from optdsl.affine.affine import Affine
from optdsl.analysis.rewrites.context import Context
from optdsl.analysis.rewrites.coordinates import ONE, Coordinates, Share, added, numbered, scattered
from optdsl.arrays import Floats, Ints, sum_by
from optdsl.atoms.definite import Form
from optdsl.atoms.norms import VARIANCE
from optdsl.atoms.powers import Kind, Power
from optdsl.atoms.quadratic import SUM_SQUARES, QuadForm
from optdsl.limits import limited_join
from optdsl.model.algebra import MatrixProduct, column, matvec
from optdsl.model.constants import SparseConstant
from optdsl.model.expression import Apply, Constant, Expression, Product, Variable, add

# Forms of up to this order are tested together, as one stack of dense matrices.
_LARGEST_STACKED = 32
# A form with a larger share of nonzeros than this is kept dense.
_DENSE_SHARE = 0.05


class _Terms(NamedTuple):
    """values * (column `first`) * (column `second`), added into `rows`."""

    rows: Ints
    first: Ints
    second: Ints
    values: Floats


def is_quadratic(node: Expression) -> bool:
    if not all(argument.is_affine for argument in node.arguments):
        return False
    if not isinstance(node, Apply):
        return isinstance(node, Product | MatrixProduct)
    if isinstance(node.atom, Power):
        return node.atom.kind == Kind.EVEN and bool((node.atom.exponent == 2).all())
    return isinstance(node.atom, QuadForm) or node.atom in (SUM_SQUARES, VARIANCE)


def collected(
    context: Context, expression: Expression, coordinates: Coordinates | None = None, *, is_homogeneous: bool = False
) -> tuple[Expression, bool]:
    """The expression with one form in the coordinates for each entry, and whether it had terms of degree two.

    A homogeneous form has 1 among its coordinates, and so takes in the linear and constant terms too.
    """
    coordinates, size = coordinates or context.coordinates, expression.size
    shares, constant = context.coordinates.parts(expression)
    quadratic = [share for share in shares if is_quadratic(share.source)]
    is_done = not is_homogeneous and len(quadratic) == 1 and _is_collected(coordinates, quadratic[0])
    terms, rest = [], []
    for share in shares:
        if is_quadratic(share.source) and not is_done:
            terms.append(_multiplied(coordinates, share, size))
        elif is_homogeneous and isinstance(share.source, Variable):
            columns = coordinates(share.source).entries()[1][share.entries]
            terms.append(_Terms(share.rows, np.full(len(columns), ONE), columns, share.weights))
        elif share.weights.any() or not _is_defined_throughout(context, share.source):
            rest.append(share.expression(size))
    if not terms:
        return add([*rest, Constant(constant)]).reshape(expression.shape), False
    terms.append(_Terms(np.arange(size), np.full(size, ONE), np.full(size, ONE), constant))
    rows, first, second, values = map(np.concatenate, zip(*terms, strict=True))
    whole = _Terms(rows, np.minimum(first, second), np.maximum(first, second), values)
    if not is_homogeneous:
        is_linear = whole.first == ONE
        keys, sums = added(
            (rows * coordinates.width + whole.second)[is_linear], values[is_linear], size * coordinates.width
        )
        rest += [share.expression(size) for share in coordinates.shares(*np.divmod(keys, coordinates.width), sums)]
        whole = _Terms(*(part[~is_linear] for part in whole))
    parts = [*rest, *_forms(coordinates, whole, size)] or [Constant(np.zeros(size))]
    return add(parts).reshape(expression.shape), True


def _is_collected(coordinates: Coordinates, share: Share) -> bool:
    """Whether it is one form in distinct coordinates already, so that multiplying it out would only copy it."""
    source = share.source
    if not (isinstance(source, Apply) and isinstance(source.atom, QuadForm) and source.size == 1):
        return False
    rows, columns, values = scattered(coordinates(source.arguments[0]))
    is_plain = len(np.unique(rows)) == len(np.unique(columns)) == len(rows) == source.arguments[0].size
    return bool(is_plain and values.all() and share.weights.all())


def _is_defined_throughout(context: Context, source: Expression) -> bool:
    """A term that cancels may go only if no domain goes with it."""
    if not isinstance(source, Apply):
        return source.is_affine
    if source.atom.rank > 1 or not all(argument.is_affine for argument in source.arguments):
        return False
    lows = [context.range(argument).low for argument in source.arguments]
    return all(map(np.array_equal, source.atom.into_domain(*lows), lows))


def _sides(source: Expression) -> tuple[Expression, Expression]:
    """u and v such that the source is u'v over their last axis."""
    x = source.arguments[0]
    if isinstance(source, MatrixProduct):
        y = source.arguments[1].transpose()
        return x.reshape((*x.shape[:2], 1, x.shape[2])), y.reshape((y.shape[0], 1, *y.shape[1:]))
    if not isinstance(source, Apply) or isinstance(source.atom, Power):
        return column(x), column(source.arguments[-1])
    if isinstance(source.atom, QuadForm):
        return x, matvec(source.atom.form.given, x)
    if source.atom is VARIANCE:
        return x, (x - column(x.sum([-1])) * (1 / x.shape[-1])) * (1 / (x.shape[-1] - 1))
    return x, x


def _multiplied(coordinates: Coordinates, share: Share, size: int) -> _Terms:
    sides = _sides(share.source)
    length = sides[0].shape[-1]
    index = np.unravel_index(share.entries, (1, *share.source.shape))
    shape = (1, *share.source.shape, length)
    u, v = (coordinates(side).take(np.broadcast_to(side.positions(), shape)[index].ravel()) for side in sides)
    rows, weights = share.rows.repeat(length), share.weights.repeat(length)
    (u_pairs, u_columns, u_values), (v_pairs, v_columns, v_values) = _with_constant(u), _with_constant(v)
    u_values = u_values * weights[u_pairs]
    if size == 1:
        work = int(np.bincount(u_pairs, minlength=u.size) @ np.bincount(v_pairs, minlength=u.size))
        left, right = numbered(u_columns, coordinates.width), numbered(v_columns, coordinates.width)
        p, q = len(left[0]), len(right[0])
        if work > 2 * (u.size * (p + q) + p * q):  # dense data: one matrix product
            U = sum_by(u_pairs * p + left[1], u_values, u.size * p).reshape(u.size, p)
            V = sum_by(v_pairs * q + right[1], v_values, u.size * q).reshape(u.size, q)
            return _Terms(np.zeros(p * q, np.int64), left[0].repeat(q), np.tile(right[0], p), (U.T @ V).ravel())
    a, b = limited_join(u_pairs, v_pairs, u.size, "coefficients")
    return _Terms(rows[u_pairs[a]], u_columns[a], v_columns[b], u_values[a] * v_values[b])


def _with_constant(f: Affine) -> tuple[Ints, Ints, Floats]:
    rows, columns, values = scattered(f)
    own = np.flatnonzero(f.constant)
    return np.append(rows, own), np.append(columns, np.full(len(own), ONE)), np.append(values, f.constant[own])


def _forms(coordinates: Coordinates, terms: _Terms, size: int) -> Iterator[Expression]:
    """Each row's form is over the columns that occur in that row."""
    width, rows = coordinates.width, terms.rows
    keys, places = numbered(np.concatenate([rows * width + terms.first, rows * width + terms.second]), size * width)
    orders, columns = np.bincount(keys // width, minlength=size), keys % width
    starts, corners = orders.cumsum() - orders, np.append(0, (orders**2).cumsum())
    i, j = places.reshape(2, -1) - starts[rows]
    cells, values = added(corners[rows] + i * orders[rows] + j, terms.values, int(corners[-1]))
    rows = corners.searchsorted(cells, "right") - 1
    cells = cells - corners[rows]
    # A stack has one sign, so rows with a negative diagonal go apart.
    is_falling = np.bincount(rows, (values < 0) & (cells % (orders[rows] + 1) == 0), size) > 0
    kinds = np.where(orders > _LARGEST_STACKED, -1 - np.arange(size), 2 * orders + is_falling)
    for kind in np.unique(kinds[rows[values != 0]]):
        own = np.flatnonzero(kinds == kind)
        order = int(orders[own[0]])
        inside = slice(*rows.searchsorted([own[0], own[0] + 1])) if len(own) == 1 else kinds[rows] == kind
        shape = (len(own), order, order)[len(own) == 1 :]
        matrix: Constant = SparseConstant(
            shape, own.searchsorted(rows[inside]) * order**2 + cells[inside], values[inside]
        )
        if kind >= 0 or len(values[inside]) > _DENSE_SHARE * order**2:
            matrix = Constant(matrix.value)
        x = coordinates.gathered(columns[starts[own, None] + np.arange(order)].reshape(shape[:-1]))
        yield QuadForm(Form(matrix))(x).reshape((len(own),)).sum_into(own, (size,))
