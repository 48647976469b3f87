"""Which trials a fit can predict without having seen them."""

import numpy as np

from ddmx.arrays import Bools, Ints
from ddmx.data.conditions import group_rows
from ddmx.inference.design.design import Design
from ddmx.inference.design.rank import determined

NEVER_HELD_OUT = -1


def predictable(design: Design, other: Design, rows: Ints, pooled: bool) -> Bools:
    """Mark the ``other`` trials that a fit of ``design`` can predict.

    Without pooling, a subject's estimates say nothing of a level that they never met. ``rows`` says
    where the other trials' subjects lie among the design's.
    """
    known = np.ones(len(other.scored.time), dtype=bool)
    for name, recipe in design.encoding.recipes.items():
        if recipe.formula is None:
            continue
        seen, wanted = (
            recipe.formula.matrix(one.terms[name].variables)[0]
            * one.evidence(name).any(axis=1, keepdims=True)
            for one in (design, other)
        )
        if pooled or getattr(other.spec.roles[name], "shared", False):
            known &= determined(seen, wanted)
        else:
            own, new = design.scored.by_subject(seen), other.scored.by_subject(wanted)
            known &= np.concatenate([determined(own[r], w) for r, w in zip(rows, new, strict=True)])
    return known


def assign_folds(designs: list[Design], folds: int, seed: int) -> Ints:
    """Deal the trials of some designs into folds, evenly within each subject and condition."""
    subject = designs[0].scored.subject
    strata = {name: design.scored.frame[name] for design in designs for name in design.discrete}
    # Under either coding that has a stimulus, this product is its sign.
    signs = [design.scored.sign * design.scored.flip for design in designs]
    keys = [subject, *(strata[name] for name in sorted(strata)), *signs]
    stratum = group_rows(keys, len(subject))[0]
    order = np.lexsort((np.random.default_rng(seed).random(len(subject)), stratum))
    fold = np.empty(len(subject), dtype=np.int64)
    fold[order] = np.arange(len(subject)) % folds
    for design in designs:
        for name in design.terms:
            matrix = design.evidence(name)
            shared = getattr(design.spec.roles[name], "shared", False)
            edges = np.cumsum(design.n_trials)[: 0 if shared else -1]
            for rows, own in zip(np.split(matrix, edges), np.split(fold, edges), strict=True):
                for k in range(folds):
                    held = np.flatnonzero(own == k)
                    own[held[~determined(rows[own != k], rows[held])]] = NEVER_HELD_OUT
    return fold
