"""The files that the text of a model names, found without reading them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from optdsl.diagnostics import Source, error
from optdsl.syntax import tree
from optdsl.syntax.printer import to_text
from optdsl.syntax.walk import walk


def reads_of(program: tree.Program) -> Iterable[tree.Expr]:
    """The file names in the calls of `read`."""
    calls = (node for node in walk(program) if isinstance(node, tree.Call))
    return (call.arguments[0] for call in calls if call.function.name == "read" and call.arguments)


def moved(program: tree.Program, origin: Path, folder: Path) -> Source:
    """The text of a model in `origin`, changed so that it reads the same files from `folder`."""
    source, origin, folder = program.span.source, origin.resolve(), folder.resolve()
    text = source.text
    for name in sorted(reads_of(program), key=lambda node: -node.span.start) if origin != folder else ():
        if not isinstance(name, tree.Text):
            message = "this file name is computed, so it would mean another file from another folder"
            raise error("usage", message, name.span, f"write it out, or keep the model in {origin}")
        if not Path(name.value).is_absolute():
            path = (origin / name.value).parent.resolve() / Path(name.value).name
            spelled = Path(os.path.relpath(path, folder)) if path.anchor == folder.anchor else path
            text = text[: name.span.start] + to_text(tree.Text(spelled.as_posix())) + text[name.span.end :]
    return Source(text, source.name)
