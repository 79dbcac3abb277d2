"""`optdsl dual`."""

from __future__ import annotations

import argparse

from optdsl.frontends.answers import print_json
from optdsl.frontends.arguments import add_model_arguments, job_of


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--steps", action="store_true", help="show the Lagrangian and the conditions used, as comments")


def run(options: argparse.Namespace) -> int:
    model, data, _ = job_of(options)
    derivation = model.derivation(data)
    if options.json:
        names = {"multipliers": dict(derivation.multipliers), "restated": dict(derivation.restated)}
        print_json({"model": derivation.text, "steps": list(derivation.steps), **names})
        return 0
    if options.steps:
        print("\n".join(f"# {line}".rstrip() for line in derivation.steps), end="\n\n")
    print(derivation.text.rstrip("\n"))
    return 0
