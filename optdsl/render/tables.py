"""A result as HTML tables, for a notebook or a page. Every text is escaped where it enters."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

import numpy as np

from optdsl.model.index_set import IndexSet, spell
from optdsl.model.value import Value
from optdsl.render.text import Rows, Values, footer, headline, label_at, number, sections
from optdsl.results.result import Result
from optdsl.results.values import cells_of

_MOST_COLUMNS = 12

STYLE = """
.optdsl table { border-collapse: collapse; margin: 0 0 1em; font-variant-numeric: tabular-nums; }
.optdsl th, .optdsl td { padding: .2em .8em; text-align: right; border-bottom: 1px solid #8883; }
.optdsl .words { text-align: left; }
.optdsl .remark { text-align: left; opacity: .7; }
.optdsl .values { display: flex; flex-wrap: wrap; gap: 0 2.5em; align-items: flex-start; overflow-x: auto; }
.optdsl .verdict { font-size: 1.15em; font-weight: 600; padding: .4em .8em; background: #8881; }
.optdsl .verdict { border-left: .3em solid #d55e00; }
.optdsl .verdict.optimal { border-color: #009e73; }
"""


def result_html(result: Result, most_rows: int) -> str:
    """The classes keep a notebook from typesetting a label that holds `$`."""
    verdict = f'<p class="verdict {result.status}">{escape(headline(result))}</p>'
    checks = f'<p class="remark">{"<br>".join(map(escape, footer(result)))}</p>'
    bodies = {
        title.capitalize(): _table(*section) if isinstance(section, Rows) else _values(section, most_rows)
        for title, section in sections(result)
    }
    listed = "".join(f'<h3>{title}</h3><div class="values">{body}</div>' for title, body in bodies.items() if body)
    return f'<div class="optdsl tex2jax_ignore mathjax_ignore">{verdict}{checks}{listed}</div>'


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], words: int = 1) -> str:
    """The first columns hold words and the rest numbers. A row of one cell is a remark."""
    width = max(map(len, [header, *rows]))

    def line(row: Sequence[str], tag: str) -> str:
        if len(row) == 1:
            return f'<tr><td class="remark" colspan="{width}">{escape(row[0])}</td></tr>'
        cells = (
            f"""<{tag}{' class="words"' * (place < words)}>{escape(cell)}</{tag}>""" for place, cell in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{line(header, 'th')}</thead>" if header else ""
    return f"<table>{head}<tbody>{''.join(line(row, 'td') for row in rows)}</tbody></table>" if rows else ""


def _values(values: Values, most_rows: int) -> str:
    """Scalars and sets share one table, and each array has its own."""
    single, arrays = [], []
    for name, thing in values.items():
        if isinstance(thing, IndexSet):
            members = [spell(thing.member(place)) for place in range(min(thing.size, most_rows))]
            single.append([name, "{" + ", ".join(members + ["..."] * (thing.size > most_rows)) + "}"])
        elif thing.axes and thing.expression.size:
            arrays.append(_array(name, thing, most_rows))
        else:
            single.append([name, "[]" if thing.axes else number(np.asarray(cells_of(thing)).item())])
    return _table(["", "value"], single) + "".join(arrays)


def _array(name: str, value: Value, most_rows: int) -> str:
    cells = np.asarray(cells_of(value))
    is_grid = value.rank == 2 and cells.shape[1] <= _MOST_COLUMNS
    down, cells = (value.axes[:1], cells) if is_grid else (value.axes, cells.reshape(-1, 1))
    titles = [label_at(value.axes[1:], place) for place in range(cells.shape[1])] if is_grid else ["value"]
    # Of a long array, the rows that are not all zero come first.
    wanted = np.flatnonzero((cells != 0).any(axis=1)) if len(cells) > most_rows else np.arange(len(cells))
    rows = [[label_at(down, row), *map(number, cells[row].tolist())] for row in wanted[:most_rows].tolist()]
    if len(rows) < len(cells):
        rows.append([f"... {len(cells) - len(rows):,} more, {len(wanted) - len(rows):,} of them nonzero"])
    return _table([name, *titles], rows)
