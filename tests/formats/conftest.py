from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

from optdsl import formats
from optdsl.arrays import triangle_position
from optdsl.diagnostics import ModelError
from optdsl.formats.problem import triangle_order


@pytest.fixture
def samples():
    return Path(__file__).parent / "samples"


@pytest.fixture
def save(tmp_path):
    def save(text, suffix):
        path = tmp_path / f"problem.{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def read(save):
    return lambda text, suffix: formats.read(save(text, suffix))


def _cone(kind, v, weights):
    if kind == "second_order":
        return cp.norm(v[1:]) <= v[0]
    if kind == "rotated":
        return cp.quad_over_lin(v[2:], v[0]) <= 2 * v[1]
    if kind == "exponential":
        return cp.ExpCone(v[0], v[1], v[2])
    if kind == "power":
        return cp.norm(v[len(weights) :]) <= cp.geo_mean(v[: len(weights)], list(weights))
    order = triangle_order(v.size)
    return v[triangle_position(*np.indices((order, order)))] >> 0


@pytest.fixture
def optimum():
    """The optimum of a `Problem`, by cvxpy from the record's definition."""

    def optimum(problem):
        x = cp.Variable(len(problem.c), integer=(np.flatnonzero(problem.integer),) if problem.integer.any() else False)
        activities = [row @ x for row in problem.A.to_scipy().toarray()]
        for row, Q in problem.quadratic_rows.items():
            activities[row] += cp.quad_form(x, Q.to_scipy().toarray())
        constraints = []
        for values, named in (activities, problem.rows), (list(x), problem.columns):
            for value, low, high in zip(values, named.lower, named.upper, strict=True):
                sides = [(value >= low, low), (value <= high, high)] if low != high else [(value == low, low)]
                constraints += [constraint for constraint, side in sides if np.isfinite(side)]
        if problem.conic:
            s = problem.conic.F.to_scipy() @ x + problem.conic.g
            for batch in problem.conic.batches:
                for k, members in enumerate(batch.members):
                    constraints.append(_cone(batch.kind, s[members], batch.kind == "power" and batch.weights[k]))
        objective = problem.c @ x + problem.constant
        if problem.Q:
            objective += cp.quad_form(x, problem.Q.to_scipy().toarray()) / 2
        sense = cp.Maximize if problem.maximize else cp.Minimize
        return cp.Problem(sense(objective), constraints).solve("HIGHS" if problem.integer.any() else "CLARABEL")

    return optimum


@pytest.fixture
def refusal(read):
    """The one diagnostic with which a text is refused, as a dict."""

    def refusal(text, suffix):
        with pytest.raises(ModelError) as caught:
            read(text, suffix)
        return caught.value.diagnostics[0].to_dict()

    return refusal
