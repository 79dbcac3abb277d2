"""The value of an expression at a point."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from optdsl.arrays import Floats
from optdsl.model.expression import Apply, Expression, Variable, fold


class Point:
    """Values for the variables. It remembers the value of every expression that it has been asked for."""

    def __init__(
        self,
        values: Mapping[Variable, Floats],
        *,
        forgiving: bool = False,
        equals: Mapping[Expression, Expression] | None = None,
    ) -> None:
        """A forgiving point moves each atom's arguments into its domain, for points known to be feasible.

        Where an expression is not finite, the value of its equal stands in.
        """
        self._known: dict[Expression, Floats] = dict(values.items())
        self._forgiving, self._equals = forgiving, equals or {}

    def __call__(self, expression: Expression) -> Floats:
        if expression in self._known:
            return self._known[expression]
        if expression.is_affine:  # it has no domain to leave
            return fold(expression, self._compute, self._known)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            return fold(expression, self._compute, self._known)

    def _compute(self, node: Expression, arguments: list[Floats]) -> Floats:
        if node.is_affine:
            return node.compute(*arguments)
        if self._forgiving and isinstance(node, Apply):
            arguments = list(node.atom.into_domain(*arguments))
        value = node.compute(*arguments)
        if node in self._equals and not np.isfinite(value).all():
            return np.where(np.isfinite(value), value, self(self._equals[node]))
        return value
