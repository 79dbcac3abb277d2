"""One function for each format, from bytes to data. Each imports its library when it is called."""

from __future__ import annotations

import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from json import loads
from typing import Any

import numpy as np

from optdsl.data.cells import folded
from optdsl.data.content import check_bytes
from optdsl.data.delimited import read_delimited
from optdsl.data.frame import Frame
from optdsl.data.objects import UNNAMED_INDEX, from_polars
from optdsl.data.options import Options
from optdsl.data.plain import plain_value
from optdsl.data.sheet import Sheet
from optdsl.data.tables import ArrayTable
from optdsl.diagnostics import error
from optdsl.extras import require
from optdsl.limits import MAX_FILE_BYTES, check_size

_USUAL = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
_NOT_NUMBERS = re.compile(rb"^(?! *%)(?:[-+.0-9e \t\r]++|inf(?:inity)?|nan)*+[^\n]", re.MULTILINE | re.IGNORECASE)


def _check_archive(content: bytes, source: str) -> None:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()), source)


def _text(content: bytes, source: str, options: Options) -> str:
    import chardet

    encoding = (
        options.encoding or chardet.detect(content, max_bytes=MAX_FILE_BYTES, include_encodings=_USUAL)["encoding"]
    )
    if encoding is None:
        raise error("data", f"{source} is not plain text", hint='if it is text, try `read` with encoding="utf-16-le"')
    try:
        return content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except (UnicodeError, LookupError):
        hint = 'save it as UTF-8, or name its encoding, as in read(..., encoding="cp1252")'
        raise error("data", f"{source} is not text in the encoding {encoding}", hint=hint) from None


def csv(content: bytes, source: str, options: Options) -> Sheet:
    return read_delimited(_text(content, source, options), source, options, ",;\t|")


def tsv(content: bytes, source: str, options: Options) -> Sheet:
    return read_delimited(_text(content, source, options), source, options, "\t")


def txt(content: bytes, source: str, options: Options) -> Sheet:
    return read_delimited(_text(content, source, options), source, options, "\t,;| ")


def excel(content: bytes, source: str, options: Options) -> Sheet:
    import openpyxl

    _check_archive(content, source)
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it skips
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheet = _chosen_sheet(book.worksheets, source, options.sheet)
        sheet.reset_dimensions()  # the size that a file states is often wrong
        rows, cells = [], 0
        for row in sheet.iter_rows(values_only=True):
            rows.append(row)
            check_size((cells := cells + len(row),), "cells")
    return Sheet.of_rows(f'{source}, sheet "{sheet.title}"' if len(book.worksheets) > 1 else source, rows, options)


def _chosen_sheet(sheets: list[Any], source: str, wanted: str | None) -> Any:
    if wanted is None:
        found = [sheet for sheet in sheets if sheet.sheet_state == "visible" and any(sheet.values)] or sheets[:1]
    else:
        found = [sheet for sheet in sheets if folded(sheet.title) == folded(wanted)]
    if len(found) == 1:
        return found[0]
    hint = "give `read` one of " + ", ".join(f'sheet="{sheet.title}"' for sheet in sheets)
    if wanted is None:
        raise error("ambiguous", f"{source} has {len(found)} sheets with data", hint=hint)
    raise error("unknown-name", f'{source} has no sheet "{wanted}"', hint=hint)


def parquet(content: bytes, source: str, options: Options) -> object:
    import polars

    try:
        table = polars.scan_parquet(io.BytesIO(content))
        check_size((table.select(polars.len()).collect().item(), len(table.collect_schema())), "cells")
        layout = loads(polars.read_parquet_metadata(io.BytesIO(content)).get("pandas", "{}"))
        return _with_pandas_index(table.collect(), layout.get("index_columns", ()), source)
    except polars.exceptions.PanicException:  # which is no Exception
        raise error("data", f"cannot read {source} as parquet: the file is damaged") from None


def _with_pandas_index(table: Any, levels: Sequence[Any], source: str) -> Frame:
    """pandas notes which columns are its index. Evenly spaced labels are in that note alone, as a range."""
    import polars

    index = [level for level in levels if level in table.columns]
    for level in levels:
        if isinstance(level, dict) and (level["start"], level["step"], level["name"]) != (0, 1, None):
            labels = range(level["start"], level["stop"], level["step"])
            name = UNNAMED_INDEX if level["name"] is None else str(level["name"])
            if len(labels) == table.height and name not in table.columns:  # other tools keep a stale note
                table = table.with_columns(polars.Series(name, labels))
                index.append(name)
    return from_polars(table, source, index)


def json(content: bytes, source: str, options: Options) -> object:
    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise error("data", f'{source} has the key "{repeated}" more than once in one object')
        return mapping

    return loads(_text(content, source, options), object_pairs_hook=without_repeats)


def numpy(content: bytes, source: str, options: Options) -> object:
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return np.load(io.BytesIO(content), allow_pickle=False)
    if not content.startswith(b"PK"):
        raise error("data", f"cannot read {source}: it is not a NumPy file", hint='if it is text, add format="txt"')
    _check_archive(content, source)
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        if not {"format", "shape", "data"} <= set(archive):
            return dict(archive)
    from scipy.sparse import load_npz

    matrix = load_npz(io.BytesIO(content))
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    return matrix


def matrix_market(content: bytes, source: str, options: Options) -> object:
    from scipy.io import mminfo, mmread

    rows, columns, entries, *_ = mminfo(io.BytesIO(content))
    check_size((max(rows, columns, entries),))
    # SciPy reads 1,5 as 1, and crashes on a NUL or on a last line that has no end.
    stray = _NOT_NUMBERS.search(content)
    if stray:
        line = content.count(b"\n", 0, stray.start()) + 1
        raise error("data", f"{source}, line {line} holds more than numbers with a decimal point")
    return mmread(io.BytesIO(content + b"\n"), spmatrix=False)


def libsvm(content: bytes, source: str, options: Options) -> ArrayTable:
    lines = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    X, y = require("sklearn.datasets", "libsvm").load_svmlight_file(io.BytesIO(lines), n_features=options.features)
    if not len(y):
        raise error("data", f"{source} is empty")
    return ArrayTable(source, {"X": plain_value(X, f"{source}: X"), "y": plain_value(y, f"{source}: y")})
