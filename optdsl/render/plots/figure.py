"""Figures that need neither pyplot nor a window, and their common look."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optdsl.render.text import printable

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6d31", "#555555")
_LONGEST_LABEL = 40


class Picture(Figure):
    def encoded(self, format: str) -> bytes:
        content = io.BytesIO()
        with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # labels may be in any script
            self.savefig(content, format=format)
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png")


def panels(count: int, width: float, height: float) -> tuple[Picture, list[Axes]]:
    """One above another, each of the given size in inches."""
    picture = Picture(figsize=(width, height * count), dpi=110, layout="constrained")
    column = [picture.add_subplot(count, 1, place + 1) for place in range(count)]
    for axes in column:
        axes.set_prop_cycle(color=COLOURS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        axes.set_axisbelow(True)
    return picture, column


def literal(text: object, longest: int = _LONGEST_LABEL) -> str:
    """The user's text as a label: `$` would start mathematics, and SVG cannot hold control characters."""
    words = printable(str(text))
    return (words if len(words) <= longest else words[: longest - 1] + "…").replace("$", r"\$")


def legend(axes: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """Beside the plot, where it hides nothing."""
    handles, labels = [handle for handle, _ in entries], [label for _, label in entries]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)
