"""Solving a model again with new data gives what a fresh model gives."""

import pickle

import numpy as np
import pytest

import optdsl

MODELS = {
    "right-hand side": (
        "param p[2]; var x[2]; minimize ||x||^2 subject to x[1] + x[2] >= p[1], x[1] - x[2] == p[2]",
        True,
    ),
    "undeclared, in a chain": ("var x[2]; minimize ||x||^2 subject to p - 1 <= x <= p + 1; show s = sum(p)", True),
    "coefficient": ("var x[2]; minimize ||x||^2 subject to p'x >= 1", False),
    "objective": ("var x[2]; minimize ||x - p||^2 subject to x >= p - 1", False),
    "through a name": ("let t = sum(p); var x; minimize x^2 subject to x >= t", False),
    "bound of a variable": ("var x[2] >= p; minimize ||x||^2", False),
    "nonlinear": ("var x[2]; minimize sum(x) subject to ||x - p|| <= 1", False),
    "filter": ("var x[2]; minimize ||x||^2 subject to x[i] >= 1 for i in 1..2 if p[i] == max(p)", False),
}


@pytest.mark.parametrize(("text", "is_reused"), MODELS.values(), ids=MODELS)
def test_new_data(text, is_reused):
    model, p = optdsl.Model(text), np.array([3.0, 1.0])
    first = model.solve({"p": p})
    p[:] = 2, 5  # the same array, changed in place
    again, fresh = model.solve({"p": p}), optdsl.solve(text, {"p": p})
    assert (again.lowered.program.A is first.lowered.program.A) == is_reused
    for section in "objective", "variables", "multipliers", "shown":
        assert again.to_dict()[section] == fresh.to_dict()[section]
    assert pickle.loads(pickle.dumps(model)).solve({"p": p}).objective == fresh.objective


@pytest.mark.parametrize(
    ("text", "bad", "code"),
    [
        ("var x; minimize x^3 subject to x >= p", -1, "nonconvex"),
        ("param p >= 0; var x; minimize x subject to x >= p", -1, "data"),
        ("var x; minimize x subject to x >= p", np.nan, "data"),
        ("var x; minimize x subject to x >= p", np.inf, "data"),
    ],
)
def test_new_data_is_checked_again(text, bad, code):
    model = optdsl.Model(text)
    assert model.solve({"p": 1}).objective == pytest.approx(1)
    with pytest.raises(optdsl.ModelError) as raised:
        model.solve({"p": bad})
    assert raised.value.diagnostics[0].code == code


def test_a_file_is_read_again(tmp_path):
    model = optdsl.Model('param a[n] = read("a.csv"); var x; minimize x subject to x >= sum(a) + p', root=tmp_path)
    for total in 3, 7:
        (tmp_path / "a.csv").write_text(f"1\n{total - 1}\n")
        assert model.solve({"p": 0}).objective == pytest.approx(total)


def test_a_side_is_evaluated_again_when_its_own_data_changes():
    text = "var x[2]; minimize ||x||^2 subject to a'x + c >= d"
    model, rng = optdsl.Model(text), np.random.default_rng(0)
    first = {"a": np.array([1.0, 2.0]), "c": 0.5, "d": 3.0}
    for changed in "", "d", "c", "d", "cd", "a", "d", "", "c":
        data = first | {name: first[name] * 10 ** rng.uniform(-3, 3) for name in changed}
        expected = max(data["d"] - data["c"], 0) ** 2 / (data["a"] @ data["a"])
        assert model.solve(data).objective == optdsl.solve(text, data).objective == pytest.approx(expected)
