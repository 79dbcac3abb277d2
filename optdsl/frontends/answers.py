"""What the commands give to other programs: exit codes and JSON."""

from __future__ import annotations

import json
from typing import Any

EXIT_CODES = {"optimal": 0, "infeasible": 2, "unbounded": 3, "inaccurate": 4, "limit": 4, "interrupted": 130}


def print_json(answer: dict[str, Any]) -> None:
    print(json.dumps(answer, allow_nan=False))
