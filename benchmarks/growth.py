"""Every other feature at a usual size and at ten times that. Ten times the work should take about ten times as long."""

import json
import subprocess
import sys
from collections.abc import Iterator

from small import inventory
from timing import best, duration

import optdsl
from optdsl import formats
from optdsl.diagnostics import Source
from optdsl.syntax.formatter import format_source


def written_out(lines: int, variant: int = 0) -> str:
    rows = (f"  row{k}: 2x[{k}] + x[{k + 1}]^2 <= {k + variant}" for k in range(1, lines - 2))
    return "\n".join([f"var x[{lines}] >= 0", "maximize sum(x[1..3])", "subject to", *rows])


def features(scale: int):
    text, task = written_out(200 * scale), inventory(1000 * scale, looped=False)
    model, short = optdsl.Model(task.text), task.data | {"demand": 0 * task.data["demand"] + 60 + 0.041 / scale}
    result = model.solve(task.data)

    def export():
        lowered = model.compile(task.data)
        return formats.write(lowered.program, "mps", lowered.column_names(), lowered.row_names(), False)

    return {
        "`check`, 200 lines": lambda: optdsl.Model(text).check(),
        "`fmt`, 200 lines": lambda: format_source(Source(text)),
        "`dual`, 200 lines": lambda: optdsl.Model(text).derivation(),
        "LaTeX, 200 lines": lambda: optdsl.Model(text).to_latex(),
        "A conflict through 1,000 periods": lambda: optdsl.solve(task.text, short).conflict[0],
        "MPS export, 1,000 periods": export,
        "Report and JSON, 1,000 periods": lambda: (str(result), json.dumps(result.to_dict())),
    }


def editing(lines: int) -> float:
    """From sending a changed text to receiving its diagnostics, over standard input and output."""
    server = subprocess.Popen([sys.executable, "-m", "optdsl", "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    document = {"uri": "untitled:model.opt", "languageId": "optdsl", "version": 0}

    def exchange(method, params, awaited, **fields):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
        server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        server.stdin.flush()
        while True:
            headers = dict(line.split(b":", 1) for line in iter(server.stdout.readline, b"\r\n"))
            if awaited in server.stdout.read(int(headers[b"Content-Length"])):
                return

    def edit():
        document["version"] += 1
        changes = [{"text": written_out(lines, document["version"])}]
        exchange("textDocument/didChange", {"textDocument": document, "contentChanges": changes}, b"publishDiagnostics")

    exchange("initialize", {"capabilities": {}}, b"capabilities", id=1)
    exchange("textDocument/didOpen", {"textDocument": document | {"text": written_out(lines)}}, b"publishDiagnostics")
    seconds = best(edit)[0]
    server.kill()
    return seconds


def lines() -> Iterator[str]:
    yield "| Work | At that size | At ten times the size | Growth |\n|---|--:|--:|--:|"
    usual, large = features(1), features(10)
    times = {name: (best(usual[name])[0], best(large[name])[0]) for name in usual}
    times["Language server, an edit to 200 lines"] = editing(200), editing(2000)
    for name, (one, ten) in times.items():
        yield f"| {name} | {duration(one)} | {duration(ten)} | {ten / one:.1f}x |"
