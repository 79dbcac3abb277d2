"""Textbook spellings that cvxpy takes only as one atom: x'x, x'Q*x, log(1 + exp(x)) and the like."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce

from optdsl.render.script.code import refusal
from optdsl.syntax import tree
from optdsl.syntax.walk import free_names, map_operands, substitute, walk

_ONE = tree.Number(1)


class OfVector(tree.Name):
    """The name of a function that stands for the product that was written only if its argument is a column."""


def _indices(node: tree.Node) -> set[str]:
    return {name.name for below in walk(node) if isinstance(below, tree.Binding) for name in below.names}


def inlined(statement: tree.Statement, functions: Mapping[str, tree.FunctionDeclaration]) -> tree.Statement:
    """With the calls of `let` functions written out, since the code for a product depends on its shapes."""

    def expand(node: tree.Node, outer: set[str]) -> tree.Node:
        if not (isinstance(node, tree.Call) and node.function.name in functions):
            return map_operands(node, lambda child: expand(child, outer))
        function = functions[node.function.name]
        # Written out, the function's own names would be captured by the indices around the call.
        if outer & {*_indices(function.body), *free_names(function)}:
            raise refusal(node.span)
        names = [parameter.name for parameter in function.parameters]
        body = substitute(function.body, dict(zip(names, node.arguments, strict=True)), {*outer, *names})
        return expand(replace(body, span=node.span), outer | _indices(function.body))

    return map_operands(statement, lambda child: expand(child, _indices(statement))) if functions else statement


def respelled(node: tree.Node, varying: Collection[str]) -> tree.Node:
    """`varying` has the names that hold variables."""
    node = map_operands(node, lambda child: respelled(child, varying))
    match node:
        case tree.Binary("^", tree.Norm(operand, None | tree.Number(2) | tree.Text("fro")), tree.Number(2)):
            return _call("sum_squares", node, operand)
        case tree.Call(tree.Name("log"), (tree.Sum(terms, (1, 1)),)) if _ONE in terms:
            other = terms[terms[0] == _ONE]
            if isinstance(other, tree.Call) and other.function.name == "exp":
                return _call("softplus", node, *other.arguments)
        case tree.Call(tree.Name("log"), (tree.Call(tree.Name("sum"), (tree.Call(tree.Name("exp"), inner),)),)):
            return _call("log_sum_exp", node, *inner)
        case tree.Binary("*" | "@", left, right) if any(name in varying for name in free_names(right)):
            return _quadratic(node, _factors(left), right)
    return node


def _call(name: str, original: tree.Node, *arguments: tree.Expr) -> tree.Call:
    return tree.Call(tree.Name(name), arguments, span=original.span)


def _factors(node: tree.Expr) -> list[tree.Expr]:
    match node:
        case tree.Binary("*" | "@", left, right):
            return [*_factors(left), right]
        case tree.Unary("-", operand):
            return [tree.Unary("-", _ONE, span=node.span), operand]
    return [node]


def _quadratic(node: tree.Binary, before: list[tree.Expr], x: tree.Expr) -> tree.Expr:
    """The product of the factors `before` and x, if it ends in x'x or x'Q*x."""

    def product(factors: list[tree.Expr]) -> tree.Expr:
        return reduce(lambda left, right: tree.Binary("*", left, right, span=node.span), factors)

    if tree.Transpose(x) not in before:
        return node
    place = before.index(tree.Transpose(x))
    between = before[place + 1 :]
    name, arguments = ("quad_form", (x, product(between))) if between else ("sum_squares", (x,))
    form = tree.Call(OfVector(name), arguments, span=node.span)
    return product([*before[:place], form])
