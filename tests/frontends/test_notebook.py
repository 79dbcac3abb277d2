"""`%%opt`, in a notebook that a real kernel runs."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
MANUAL = re.findall(r"```ipython\n(.*?)```", (ROOT / "docs" / "notebook.md").read_text(encoding="utf-8"), re.DOTALL)
CELLS = {
    **dict(zip(("manual data", "manual model"), MANUAL, strict=True)),
    "load": "%load_ext optdsl\nimport numpy as np\nc, n, need, a = np.array([2.0, 1, 3]), 99, 4, 5",
    "solve": "%%opt plan\nparam c[n]\nparam need = 1\nvar x[n] >= 0\nminimize c'x + a\nsubject to all: sum(x) >= need",
    "use": "print(plan.objective, plan.dual('all'))",
    "plot": "plan.plot()",
    "model": "%%opt model --no-solve\nparam p\nvar y\nminimize (y - p)^2",
    "reuse": "print(model.solve({'p': 7})['y'])",
    "labels": '%%opt --solver barrier\nset S = {"<b>$x$"}\nvar z[S]\nminimize ||z||^2',
    "mistake": "%%opt\nvar x\nminimize x +* 2",
    "ambiguous": "%%opt\nminimize (x - a)^2",
    "option": "%%opt --wrong\nminimize x^2",
}


@pytest.fixture(scope="module")
def outputs():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in CELLS.values()])
    resources = {"metadata": {"path": ROOT}}
    NotebookClient(notebook, timeout=90, allow_errors=True, resources=resources).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_a_cell_shows_mathematics_its_data_and_tables(outputs):
    model, taken, result = outputs["solve"]
    assert r"c^{\top} x + a" in model.data["text/latex"]
    assert taken.text == "from the notebook: c, need, a\n"
    assert "<table>" in result.data["text/html"]
    assert "objective = 9" in result.data["text/html"]


def test_the_cells_of_the_manual(outputs):
    assert "objective = 1<" in outputs["manual model"][-1].data["text/html"]


def test_names_are_bound(outputs):
    assert [float(word) for word in outputs["use"][0].text.split()] == pytest.approx([9, 1])
    assert float(outputs["reuse"][0].text) == pytest.approx(7)


def test_a_plot_displays_without_pyplot(outputs):
    assert outputs["plot"][-1].data["image/png"].startswith("iVBOR")


def test_labels_stay_text(outputs):
    assert "&lt;b&gt;$x$" in outputs["labels"][-1].data["text/html"]


@pytest.mark.parametrize(
    ("cell", "start", "words"),
    [
        ("mistake", "error[syntax]", "<cell>:3"),
        ("ambiguous", "error[ambiguous]", "`a`"),
        ("option", "error[usage]", "--wrong"),
    ],
)
def test_errors_have_no_traceback(outputs, cell, start, words):
    shown = "\n".join(outputs[cell][-1].traceback)
    assert shown.startswith(start)
    assert words in shown
    assert "Traceback" not in shown
