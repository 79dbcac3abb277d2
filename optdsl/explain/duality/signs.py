"""Bounds on the entries of an expression, from those of its names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from math import inf

from optdsl.explain.duality.nodes import Ones, Tabulated, Unit
from optdsl.explain.duality.shapes import Symbols, operands
from optdsl.syntax import tree
from optdsl.syntax.tree import Binary, Expr, Number

_NONNEGATIVE_FUNCTIONS = frozenset(
    "abs pos neg tv square sum_squares quad_over_lin huber norm sqrt inv_pos geo_mean harmonic_mean std "  # noqa: SIM905
    "variance kl_div xexp matrix_frac tr_inv eye zeros".split()
)
_POSITIVE_FUNCTIONS = frozenset(["exp", "softplus", "sigmoid", "rbf_kernel"])
_WITHIN_ARGUMENT = frozenset(["mean", "vec", "reshape", "cvar"])
_SUMS = frozenset(["sum", "trace", "cumsum", "diag", "sum_largest", "sum_smallest"])


@dataclass(frozen=True)
class Bounds:
    low: float = -inf
    high: float = inf
    excludes_zero: bool = False

    @property
    def is_nonzero(self) -> bool:
        return self.excludes_zero or self.low > 0 or self.high < 0

    @property
    def sign(self) -> int:
        """1 if nonnegative, -1 if nonpositive and 0 if neither is known."""
        return 1 if self.low >= 0 else -1 if self.high <= 0 else 0

    def __neg__(self) -> Bounds:
        return Bounds(-self.high, -self.low, self.excludes_zero)

    def __add__(self, other: Bounds) -> Bounds:
        is_strict = self.sign * other.sign > 0 and (self.is_nonzero or other.is_nonzero)
        return Bounds(self.low + other.low, self.high + other.high, is_strict)

    def __mul__(self, other: Bounds) -> Bounds:
        ends = [a * b if a and b else 0.0 for a in (self.low, self.high) for b in (other.low, other.high)]
        return Bounds(min(ends), max(ends), self.is_nonzero and other.is_nonzero)

    def __and__(self, other: Bounds) -> Bounds:
        return Bounds(max(self.low, other.low), min(self.high, other.high), self.is_nonzero or other.is_nonzero)

    def __or__(self, other: Bounds) -> Bounds:
        return Bounds(min(self.low, other.low), max(self.high, other.high), self.is_nonzero and other.is_nonzero)


NONNEGATIVE, POSITIVE = Bounds(0.0), Bounds(0.0, inf, True)


class Signs:
    def __init__(self, symbols: Symbols, known: Mapping[Expr, Bounds]) -> None:
        self.symbols, self.known = symbols, known

    def of(self, node: Expr) -> Bounds:
        return self._derived(node) & self.known.get(node, Bounds())

    def _any_of(self, nodes: Iterable[Expr]) -> Bounds:
        return reduce(Bounds.__or__, list(map(self.of, nodes)) or [Bounds()])

    def _derived(self, node: Expr) -> Bounds:
        match node:
            case Number(value):
                return Bounds(value, value)
            case Ones():
                return Bounds(1, 1)
            case tree.Unary("-", operand):
                return -self.of(operand)
            case tree.Sum(terms, signs):
                parts = [self.of(term) if sign > 0 else -self.of(term) for term, sign in zip(terms, signs, strict=True)]
                return reduce(Bounds.__add__, parts)
            case Binary():
                return self._binary(node)
            case tree.Transpose(inner) | tree.Index(inner) | Tabulated(inner) | tree.Generator(inner):
                return self.of(inner)
            case tree.Conditional(then, _, otherwise):
                return self._any_of((then, otherwise))
            case tree.ListOf(items) | tree.SetOf(items):
                return self._any_of(items)
            case tree.Range(first, last):
                return Bounds(self.of(first).low, self.of(last).high)
            case tree.Norm() | tree.Absolute() | tree.Compare() | Unit():
                return NONNEGATIVE
            case tree.Call(tree.Name(function), (_, *_)):
                return self._called(function, operands(node))
        return Bounds()

    def _binary(self, node: Binary) -> Bounds:
        left, right = self.of(node.left), self.of(node.right)
        match node.operator:
            case "*" | "@" | ".*":
                is_sum = node.operator != ".*" and all(self.symbols.shape(side).axes for side in operands(node))
                is_square = node.left == (tree.Transpose(node.right) if is_sum else node.right)
                if is_square and not (is_sum and self.symbols.shape(node).axes):
                    return NONNEGATIVE
                return left * right * NONNEGATIVE if is_sum else left * right
            case "/" | "./":
                if right.low == right.high != 0:
                    return left * Bounds(1 / right.low, 1 / right.low)
                return left * {1: POSITIVE, -1: -POSITIVE, 0: Bounds(excludes_zero=True)}[right.sign]
            case "^" | ".^" if left.sign > 0 or (right.low == right.high and right.low % 2 != 1):
                return POSITIVE if left.is_nonzero else NONNEGATIVE
        return Bounds()

    def _called(self, function: str, arguments: list[Expr]) -> Bounds:
        first = self.of(arguments[0])
        if function in _POSITIVE_FUNCTIONS or (function == "sqrt" and first.is_nonzero):
            return POSITIVE
        if function in _NONNEGATIVE_FUNCTIONS:
            return NONNEGATIVE
        if function in _SUMS:
            return first * NONNEGATIVE
        if function in _WITHIN_ARGUMENT:
            return first
        if function in ("max", "min"):
            pick, parts = max if function == "max" else min, list(map(self.of, arguments))
            return Bounds(pick(part.low for part in parts), pick(part.high for part in parts))
        if function in ("log", "log1p"):
            return (first + Bounds(-1, -1) if function == "log" else first) * POSITIVE
        # A model that divides by a length has no meaning for empty data.
        return {"ones": Bounds(1, 1), "len": Bounds(1)}.get(function, Bounds())
