"""The sizes past which input is refused, before any memory is spent on it."""

from math import prod

import numpy as np

from optdsl.arrays import Ints, Shape, join
from optdsl.diagnostics import error

MAX_SOURCE_CHARACTERS = 5_000_000
MAX_NESTING = 100
# Syntax nodes that calls of `let` functions may expand to, in one model.
MAX_EXPANSION = 100_000
# Entries of one array, members of one index product, or coefficients of one expression.
MAX_ARRAY_ENTRIES = 100_000_000
# Scalar variables in one model, or members of one set.
MAX_VARIABLES = 20_000_000
# Of a data or problem file, after decompression.
MAX_FILE_BYTES = 1 << 30
MAX_SWEEP_POINTS = 1_000_000


def check_size(shape: Shape, what: str = "entries", most: int = MAX_ARRAY_ENTRIES) -> None:
    if prod(shape) > most:
        raise error(
            "limit",
            f"this needs {prod(shape):,} {what}, and the limit is {most:,}",
            hint="index over a set of the tuples that occur, or supply the data as a sparse matrix",
        )


def limited_join(wanted: Ints, keys: Ints, key_count: int, what: str) -> tuple[Ints, Ints]:
    """`join`, unless there are too many pairs."""
    if len(wanted) * len(keys) > MAX_ARRAY_ENTRIES:
        check_size((int(np.bincount(keys, minlength=key_count)[wanted].sum()),), what)
    return join(wanted, keys, key_count)
