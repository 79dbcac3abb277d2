"""Atoms: functions whose convexity is known, each with its expansion into cones."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, Flag
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from optdsl.arrays import Floats, Shape
from optdsl.model.expression import Apply, Constant, Expression, Operand, as_expression, broadcast


class Curvature(Flag):
    """What is proved; an affine function is both convex and concave."""

    UNKNOWN = 0
    CONVEX = 1
    CONCAVE = 2
    AFFINE = 3


class Slope(Enum):
    """How an atom moves with one of its arguments."""

    INCREASING = "increasing"
    DECREASING = "decreasing"
    WITH_SIGN = "increasing where its argument is nonnegative and decreasing where it is nonpositive"
    NONE = "neither increasing nor decreasing"


class Interval(NamedTuple):
    """Bounds on each entry of an expression; they broadcast to its shape."""

    low: Floats
    high: Floats

    @property
    def is_nonnegative(self) -> bool:
        return bool((self.low >= 0).all())

    @property
    def is_nonpositive(self) -> bool:
        return bool((self.high <= 0).all())


ANYTHING = Interval(np.array(-np.inf), np.array(np.inf))
NONNEGATIVE = Interval(np.array(0.0), np.array(np.inf))

# The range of an atom's k-th argument, in its full shape. Finding it takes work, so ask only when it matters.
Ranges: TypeAlias = Callable[[int], Interval]


class Builder(Protocol):
    """What an expansion may do. Each call states many cones at once, along leading axes that broadcast.

    The arguments may hold other atoms, where the composition rules allow them.
    """

    def variable(self, shape: Shape) -> Expression: ...

    def symmetric(self, leading: Shape, order: int) -> Expression: ...

    def zero(self, e: Expression) -> None: ...

    def nonnegative(self, e: Expression) -> None: ...

    def second_order(self, t: Operand, u: Expression) -> None:
        """||u|| <= t, over the last axis of u."""

    def exponential(self, a: Operand, b: Operand, c: Operand) -> None:
        """b exp(a / b) <= c."""

    def power(self, a: Operand, b: Operand, c: Operand, alpha: Floats | float) -> None:
        """a^alpha b^(1 - alpha) >= |c|."""

    def semidefinite(self, matrix: Expression) -> None:
        """Over the last two axes. Only the lower triangle is read."""

    def sum_squares(self, e: Expression) -> Expression:
        """An upper bound on ||e||^2 over the last axis; the quadratic itself if only the objective uses it."""

    def quadratic_form(self, x: Expression, matrix: Constant, factor: Callable[[], Constant]) -> Expression:
        """The same for x'Qx, with a symmetric semidefinite Q. `factor` gives F with Q = F'F, if a cone needs it."""

    def range_of(self, e: Expression) -> Interval:
        """What the model's bounds imply, so that an expansion need not state a domain twice."""


class Atom:
    """A function of arrays. Its arguments' last `rank` axes make one input, and the axes before them broadcast."""

    name: str
    rank = 0

    def __call__(self, *arguments: Operand) -> Expression:
        applied = Apply(self, list(map(as_expression, arguments)))
        if all(isinstance(argument, Constant) for argument in applied.arguments):
            return Constant(applied.compute(*(argument.compute() for argument in applied.arguments)))
        return applied

    def shape(self, *shapes: Shape) -> Shape:
        return broadcast(*(shape[: len(shape) - self.rank] for shape in shapes))

    def value(self, *arguments: Floats) -> Floats:
        """NaN outside the domain."""
        raise NotImplementedError

    def into_domain(self, *arguments: Floats) -> tuple[Floats, ...]:
        """The nearest arguments in the closure of the domain, which a solver's point may miss by rounding."""
        return arguments

    def range(self, ranges: Ranges) -> Interval:
        return ANYTHING

    def curvature(self, ranges: Ranges) -> Curvature:
        """As a function of all its arguments together, over their ranges."""
        return Curvature.UNKNOWN

    def slope(self, argument: int, ranges: Ranges) -> Slope:
        """Counting the function as infinitely bad outside its domain, as the composition rule needs."""
        return Slope.NONE

    def advice(self, ranges: Ranges) -> str | None:
        """Why the curvature is unknown and what would settle it, if there is something to say."""
        return None

    def expand(self, builder: Builder, *arguments: Expression) -> Expression:
        """An expression that the stated cones let reach the atom's value but not pass it in the helpful direction."""
        raise NotImplementedError
