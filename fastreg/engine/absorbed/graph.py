"""How rows link the levels: which rows say nothing, and which levels are connected."""

from typing import Any

from ..rows.lookups import FIRST_LEVEL, LEFT_OUT, NEUTRAL
from ..runtime.jit import inline, kernel
from ..runtime.views import Floats, Integers, view

Codes = Any
"""An array of int32, or for kinds of int8."""

LOWEST, HIGHEST, BETWEEN, UNUSABLE = range(4)
"""The kinds of row, by where the response lies in the family's range."""

ALONE, ONE_SIDED = range(2)

_QUEUED = UNUSABLE  # Such rows are not counted, so their column is free.


@kernel
def number_levels(labels: Codes, origins: Integers, latest: Codes, codes: Codes, met: Codes, borders: Integers) -> None:
    """Number each model's own levels of one factor from 1 on, as they are met, and note the label of each in `met`.

    A negative label gets 0. `latest` (labels,) starts as zeros.
    """
    count = 0
    for model in range(len(origins) - 1):
        borders[model] = count
        for at in range(origins[model], origins[model + 1]):
            label = labels[at]
            if label >= 0 and latest[label] <= borders[model]:
                met[count] = label
                count += 1
                latest[label] = count
            codes[at] = latest[label] if label >= 0 else 0
    borders[len(origins) - 1] = count


@inline
def _set_codes(codes: Codes, at: int, code: int) -> None:
    for k in range(len(codes)):
        codes[k, at] = code


@inline
def _says_nothing(counts: Codes, level: int) -> bool:
    """Whether a level has one row, or rows at only one end of the range."""
    low, high, between = counts[level, LOWEST], counts[level, HIGHEST], counts[level, BETWEEN]
    return low + high + between == 1 or (between == 0 and (low == 0) != (high == 0))


@kernel
def set_aside(codes: Codes, kinds: Codes) -> None:
    """Give each row that lacks a level, or cannot be used for another reason, the same code in every factor."""
    codes_, kinds_ = view(codes), view(kinds)
    for at in range(len(kinds)):
        lowest = NEUTRAL if kinds_[at] == UNUSABLE else FIRST_LEVEL
        for k in range(len(codes)):
            lowest = min(lowest, codes_[k, at])
        if lowest < FIRST_LEVEL:
            _set_codes(codes_, at, lowest)


@kernel
def count_rows(codes: Codes, kinds: Codes, counts: Codes) -> None:
    """counts (levels, 4) += the rows of each kind in each level of one factor."""
    codes_, kinds_, counts_ = view(codes), view(kinds), view(counts)
    quarter = len(kinds) // 4
    for at in range(quarter):  # Neighbours often share a level, and each would have to wait for the one before.
        for place in (at, at + quarter, at + 2 * quarter, at + 3 * quarter):
            counts_[codes_[place], kinds_[place]] += 1
    for at in range(4 * quarter, len(kinds)):
        counts_[codes_[at], kinds_[at]] += 1


@inline
def _enqueue(counts: Codes, queue: Codes, top: int, k: int, level: int) -> int:
    if counts[level, _QUEUED] or not _says_nothing(counts, level):
        return top
    counts[level, _QUEUED], queue[top, 0], queue[top, 1] = True, k, level
    return top + 1


@kernel
def prune(
    codes: Codes,
    kinds: Codes,
    frequencies: Floats,
    origins: Integers,
    borders: Integers,
    counts: Codes,
    scratch: tuple[Codes, Codes, Codes],
    dropped: Floats,
    first: int,
    last: int,
) -> None:
    """Drop the rows of levels that say nothing, repeatedly, in time that is linear even on a chain.

    `counts` is kept up to date, and `dropped` (models, 2) gets the rows that were `ALONE` and `ONE_SIDED`.
    The scratch, (levels,), (K, positions) and (positions * K, 2), is touched only if rows are dropped.
    """
    codes_, kinds_, counts_ = view(codes), view(kinds), view(counts)
    latest, earlier, queue = view(scratch[0]), view(scratch[1]), view(scratch[2])
    for model in range(first, last):
        start, stop = origins[model], origins[model + 1]
        top = bottom = start * len(codes)
        for k in range(len(codes)):
            for level in range(borders[k, model], borders[k, model + 1]):
                top = _enqueue(counts_, queue, top, k, level)
        if top == bottom:
            continue
        for k in range(len(codes)):  # Link each level's rows.
            for level in range(borders[k, model], borders[k, model + 1]):
                latest[level] = -1
            for at in range(start, stop):
                level = codes_[k, at]
                if level >= FIRST_LEVEL:
                    earlier[k, at], latest[level] = latest[level], at
        while top > bottom:
            top -= 1
            own, level = queue[top, 0], queue[top, 1]
            alone, at = counts_[level, LOWEST] + counts_[level, HIGHEST] + counts_[level, BETWEEN] == 1, latest[level]
            while at >= 0:
                frequency = frequencies[at] if len(frequencies) else 1.0
                if codes_[own, at] == level and (frequency == 1.0 or kinds_[at] != BETWEEN):
                    reason = ALONE if alone and frequency == 1.0 else ONE_SIDED
                    dropped[model, reason] += frequency
                    for k in range(len(codes)):
                        counts_[codes_[k, at], kinds_[at]] -= 1
                        top = _enqueue(counts_, queue, top, k, codes_[k, at])
                    _set_codes(codes_, at, LEFT_OUT)
                at = earlier[own, at]


@inline
def _root(parents: Codes, level: int) -> int:
    while parents[level] != level:
        parents[level] = parents[parents[level]]
        level = parents[level]
    return level


@kernel
def connect(
    codes: Codes,
    origins: Integers,
    borders: Integers,
    present: Any,
    pair: tuple[int, int],
    roots: Codes,
    sets: Integers,
    first: int,
    last: int,
) -> None:
    """Find the sets of two factors' levels that rows connect, by union-find on the second factor's.

    `roots` (levels,) gets the lowest of those in each level's set, and `sets` (models,) the number of sets.
    """
    many, few, parents = view(codes)[pair[0]], view(codes)[pair[1]], view(roots)
    for model in range(first, last):
        count, lowest = 0, borders[pair[1], model]
        for level in range(borders[pair[0], model], borders[pair[0], model + 1]):
            parents[level] = -1
        for level in range(borders[pair[1], model + 1] - 1, borders[pair[1], model] - 1, -1):
            parents[level] = level
            if present[level]:
                count, lowest = count + 1, level
        at, stop = origins[model], origins[model + 1]
        while at < stop and count > 1:
            if many[at] >= FIRST_LEVEL:
                if parents[many[at]] < 0:
                    parents[many[at]] = few[at]
                elif parents[many[at]] != few[at]:
                    a, b = _root(parents, parents[many[at]]), _root(parents, few[at])
                    parents[max(a, b)], count = min(a, b), count - (a != b)
            at += 1
        for k in pair:
            for level in range(borders[k, model], borders[k, model + 1]):
                parents[level] = lowest if parents[level] < 0 else _root(parents, parents[level])
        sets[model] = count


@kernel
def find_nested(codes: Codes, clusters: Codes, origins: Integers, owners: Codes, nested: Any) -> None:
    """Set `nested` (models,) where each level of one factor lies in one cluster. `owners` (levels,) starts as -1."""
    codes_, clusters_, owners_ = view(codes), view(clusters), view(owners)
    for model in range(len(nested)):
        is_split = False
        for at in range(origins[model], origins[model + 1]):
            level, cluster = codes_[at], clusters_[at]
            is_split |= (level >= FIRST_LEVEL) & (owners_[level] >= 0) & (owners_[level] != cluster)
            owners_[level] = cluster
            if is_split:
                break
        nested[model] |= not is_split
