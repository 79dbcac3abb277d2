"""CBF's cones as those of a `Problem`, each by a reordering and scaling of its members."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from optdsl.arrays import Floats, Ints, triangle_position
from optdsl.formats.problem import ConeBatch, ConeKind, triangle_order
from optdsl.formats.words import Words

_BOUNDS = {"F": (-np.inf, np.inf), "L+": (0, np.inf), "L-": (-np.inf, 0), "L=": (0, 0)}


class Domains(NamedTuple):
    """The cones of a VAR or CON section: the word that names each, and its size."""

    names: Ints
    sizes: Ints


class _Image(NamedTuple):
    """v is in CBF's cone when (scale * v)[order] is in ours."""

    kind: ConeKind
    order: Ints
    scale: Floats | float = 1.0
    weights: Floats | None = None


def sort_cones(
    words: Words, domains: Domains, parameters: dict[str, Floats]
) -> tuple[Floats, Floats, Floats, list[ConeBatch]]:
    """For the members of all the cones in a row: bounds, scales, and the batches that they form after scaling."""
    names, sizes = words.text[domains.names].tolist(), domains.sizes
    starts, lines = sizes.cumsum() - sizes, words.line(domains.names)
    alike: dict[tuple[str, int], list[int]] = {}
    for at, key in enumerate(zip(names, sizes.tolist(), strict=True)):
        alike.setdefault(key, []).append(at)
    bounds, scales = np.tile(_BOUNDS["F"], (len(names), 1)), np.ones(sizes.sum())
    groups: dict[tuple[ConeKind, int, int], list[tuple[Ints, Ints, Floats]]] = {}
    for (name, size), cones in alike.items():
        # With nothing under its norm, a cone only asks that its members be nonnegative.
        if name in _BOUNDS or size == {"Q": 1, "QR": 2}.get(name, len(parameters.get(name, ()))):
            bounds[cones] = _BOUNDS.get(name, _BOUNDS["L+"])
            continue
        image = _image(words, int(domains.names[cones[0]]), size, parameters)
        scales[starts[cones, None] + np.arange(size)] = image.scale
        weights = np.tile(np.zeros(0) if image.weights is None else image.weights, (len(cones), 1))
        group = groups.setdefault((image.kind, size, weights.shape[1]), [])
        group.append((starts[cones, None] + image.order, lines[cones], weights))
    batches = []
    for (kind, _, _), group in groups.items():
        members, places, weights = map(np.concatenate, zip(*group, strict=True))
        batches.append(ConeBatch(kind, members, places, weights if kind == "power" else None))
    return bounds[:, 0].repeat(sizes), bounds[:, 1].repeat(sizes), scales, batches


def _image(words: Words, word: int, size: int, parameters: dict[str, Floats]) -> _Image:
    name, same = words.text[word], np.arange(size)

    def require(holds: bool, rule: str) -> None:
        if not holds:
            raise words.fault(word, f"the size of the cone {{}} must be {rule}, not {size}", code="shape")

    if name == "Q":
        return _Image("second_order", same)
    if name == "QR":
        require(size >= 2, "at least 2")
        return _Image("rotated", same)
    if name == "EXP":  # t >= s exp(r / s)
        require(size == 3, "3")
        return _Image("exponential", same[::-1])
    if name == "EXP*":  # e t >= -r exp(s / r)
        require(size == 3, "3")
        return _Image("exponential", np.array([1, 2, 0]), np.array([np.e, -1, -1]))
    if name == "SVECPSD":  # the lower triangle by columns, times sqrt(2) off the diagonal
        j, i = np.triu_indices(triangle_order(size))
        require(len(i) == size, "n(n + 1)/2 for some n")
        return _Image("semidefinite", triangle_position(i, j).argsort(), np.where(i == j, 1, 0.5**0.5))
    if name in ("GMEANABS", "GMEANABS*"):
        require(size >= 2, "at least 2")
        weights = np.full(size - 1, 1 / (size - 1))
    elif name in parameters:
        weights = parameters[name]
        require(size >= len(weights), f"at least {len(weights)}, the number of its parameters")
    elif name.endswith((":POW", ":POW*")):
        raise words.fault(word, "the parameters of the cone {} are not declared", "list them in POWCONES or POW*CONES")
    else:
        known = "F, L+, L-, L=, Q, QR, EXP, EXP*, @k:POW, @k:POW*, GMEANABS, GMEANABS* and SVECPSD"
        raise words.fault(word, "optdsl does not read the cone {}", f"it reads {known}")
    if len(weights) == 1:
        return _Image("second_order", same)
    # The dual power cone is the power cone in p / weights.
    scale = np.concatenate([1 / weights, np.ones(size - len(weights))]) if name.endswith("*") else 1.0
    return _Image("power", same, scale, weights)
