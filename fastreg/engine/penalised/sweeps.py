"""Kernels that read a dense or CSR matrix row by row, where it lies."""

from typing import Any

from ..rows.source import SPARSE
from ..runtime.jit import inline, inner, kernel
from ..runtime.memory import ITEM_SIZES, prefetch, read_float, read_four, read_index, read_int32, read_run
from ..runtime.simd import LANES, fma, largest, splat, total
from ..runtime.views import Floats, Integers, load, span, store, view

Table = tuple[int, int, int, int]
"""A dtype code, and the address of the values. Then for `SPARSE` the addresses of a CSR matrix's columns and
row pointers, and otherwise the address of the shift and the bytes from one row to the next."""

Four = tuple[Any, Any, Any, Any]

_SUMS_IN_CACHE = 3072


@inline
def _addresses(table: Table, index: Integers, i: int) -> Four:
    """Where the rows at four positions from i on start. The last position stands in for those beyond it."""
    last, base, stride = len(index) - 1, table[1], table[3]
    b, c, d = index[min(i + 1, last)], index[min(i + 2, last)], index[min(i + 3, last)]
    return base + index[i] * stride, base + b * stride, base + c * stride, base + d * stride


@inline
def _element(table: Table, row: int, j: int) -> float:
    if table[0] == 0:
        return read_float(row, j) - read_float(table[2], j)
    at = row + j * ITEM_SIZES[table[0]]
    return largest(read_four(table[0], (at, at, at, at))) - read_float(table[2], j)


@inline
def _read_runs(code: int, rows: Four, at: int) -> Four:
    a, b = read_run(code, (rows[0] + at,)), read_run(code, (rows[1] + at,))
    return a, b, read_run(code, (rows[2] + at,)), read_run(code, (rows[3] + at,))


@inline
def _vectors(table: Table, rows: Four, j: int) -> Four:
    """A vector of each row's shifted elements, from column j on."""
    code, shift = table[0], read_run(0, (table[2] + 8 * j,))
    # A constant takes the choice among dtypes out of the loop.
    x = _read_runs(code, rows, j * ITEM_SIZES[code]) if code else _read_runs(0, rows, 8 * j)
    return x[0] - shift, x[1] - shift, x[2] - shift, x[3] - shift


@inner
def _dense_dots(table: Table, index: Integers, slopes: Floats, out: Floats) -> None:
    """out[i] += slopes . row index[i]"""
    whole = len(slopes) & -LANES
    for top in range(0, len(index), 4):
        rows = _addresses(table, index, top)
        a = b = c = d = splat(0.0)
        for j in range(0, whole, LANES):
            x, slope = _vectors(table, rows, j), load(slopes, j)
            a, b, c, d = fma(x[0], slope, a), fma(x[1], slope, b), fma(x[2], slope, c), fma(x[3], slope, d)
        totals = total(a), total(b), total(c), total(d)
        for i in range(min(4, len(index) - top)):
            value = totals[i]
            for j in range(whole, len(slopes)):
                value += _element(table, rows[i], j) * slopes[j]
            out[top + i] += value


@inline
def _add_four(x: Four, factors: Floats, i: int, count: int, out: Floats, j: int) -> None:
    """out[j:] += the first `count` of four vectors, times the factors from i on."""
    sums = fma(x[0], factors[i], load(out, j))
    if count > 1:
        sums = fma(x[1], factors[i + 1], sums)
    if count > 2:
        sums = fma(x[2], factors[i + 2], sums)
    store(out, j, fma(x[3], factors[i + 3], sums) if count > 3 else sums)


@inner
def _add_dense(table: Table, index: Integers, factors: Floats, first: int, out: Floats, width: int) -> None:
    """out[k, 1:] += sum of factors[k, first + i] times row index[i]. Further rows of `out` get the squares."""
    whole, classes = width & -LANES, len(factors)
    slab = max(_SUMS_IN_CACHE // len(out) & -LANES, LANES)
    for left in range(0, whole, slab):
        for top in range(0, len(index), 4):
            rows, count = _addresses(table, index, top), len(index) - top
            for j in range(left, min(left + slab, whole), LANES):
                x, later = _vectors(table, rows, j), 4 * table[3] + j * ITEM_SIZES[table[0]]
                for row in rows:  # After `_dense_dots` on the same rows, memory would lie idle.
                    prefetch(row + later)
                for k in range(classes):
                    _add_four(x, factors[k], first + top, count, out[k], 1 + j)
                for k in range(classes, len(out)):
                    squares = x[0] * x[0], x[1] * x[1], x[2] * x[2], x[3] * x[3]
                    _add_four(squares, factors[k - classes], first + top, count, out[k], 1 + j)
    for i in range(len(index)):
        for j in range(whole, width):
            value = _element(table, table[1] + index[i] * table[3], j)
            for k in range(classes):
                out[k, 1 + j] += factors[k, first + i] * value
            for k in range(classes, len(out)):
                out[k, 1 + j] += factors[k - classes, first + i] * value * value


@inline
def _term(table: Table, at: int, slopes: Floats) -> float:
    return read_float(table[1], at) * slopes[read_int32(table[2], at)]


@inner
def _sparse_dots(table: Table, index: Integers, slopes: Floats, out: Floats) -> None:
    """`_dense_dots` for a CSR matrix."""
    for i in range(len(index)):
        first, stop = read_index(table[3], index[i]), read_index(table[3], index[i] + 1)
        even, odd, whole = out[i], 0.0, stop - ((stop - first) & 3)
        for at in range(first, whole, 4):  # Pairs of terms wait for a quarter as many additions.
            even += _term(table, at, slopes) + _term(table, at + 1, slopes)
            odd += _term(table, at + 2, slopes) + _term(table, at + 3, slopes)
        for at in range(whole, stop):
            odd += _term(table, at, slopes)
        out[i] = even + odd


@inline
def _add_term(table: Table, at: int, factor: float, squared: bool, out: Floats) -> None:
    value = read_float(table[1], at)
    out[read_int32(table[2], at)] += factor * (value * value if squared else value)


@inner
def _add_sparse(table: Table, index: Integers, factors: Floats, squared: bool, out: Floats) -> None:
    """out += sum of factors[i] times row index[i] of a CSR matrix, or times its squares."""
    for i in range(len(index)):
        first, stop = read_index(table[3], index[i]), read_index(table[3], index[i] + 1)
        factor, whole = factors[i], first if squared else stop - ((stop - first) & 3)
        for at in range(first, whole, 4):
            _add_term(table, at, factor, False, out)
            _add_term(table, at + 1, factor, False, out)
            _add_term(table, at + 2, factor, False, out)
            _add_term(table, at + 3, factor, False, out)
        for at in range(whole, stop):
            _add_term(table, at, factor, squared, out)


@inline
def _apply_curvature(curvature: Floats, eta: Floats, i: int, out: Floats) -> None:
    """out[:, i] = C eta[:, i], where C is the loss's Hessian by the row's predictors.

    With c = curvature[:, i], that is c for one predictor, and diag(c) - c c' / sum(c) for softmax.
    """
    mean, weight = 0.0, 1e-300
    if len(eta) > 1:
        for k in range(len(eta)):
            mean, weight = mean + curvature[k, i] * eta[k, i], weight + curvature[k, i]
        mean /= weight
    for k in range(len(eta)):
        out[k, i] = curvature[k, i] * (eta[k, i] - mean)


@kernel
def sweep(
    table: Table,
    index: Integers,
    bounds: tuple[int, int, int],
    coef: Floats,
    eta: Floats,
    curvature: Floats,
    factors: Floats,
    out: Floats,
) -> None:
    """For positions i in ``range(*bounds)``, a block at a time, do what the arrays with rows ask for.

    With x = (1, row index[i]), `coef` (K, 1 + p) asks for eta[k, i] = coef[k] . x, and `curvature` (K, n) for
    `factors` (K, n) = C eta as in `_apply_curvature`. `out` (K, 1 + p) asks for out[k] += factors[k, i] x, and a
    further K rows of it get the same for the squares of x.
    """
    coefs, etas = view(coef), view(eta)
    weights, sums = view(factors), view(out)
    sparse, width = table[0] == SPARSE, max(coef.shape[1], out.shape[1]) - 1
    for top in range(bounds[0], bounds[1], bounds[2]):
        count = min(bounds[2], bounds[1] - top)
        rows = span(index, top, count)
        for k in range(len(coefs)):
            slopes, linear = span(coefs[k], 1, width), span(etas[k], top, count)
            for i in range(count):
                linear[i] = coefs[k, 0]
            if sparse:
                _sparse_dots(table, rows, slopes, linear)
            else:
                _dense_dots(table, rows, slopes, linear)
        if len(curvature):
            for i in range(top, top + count):
                _apply_curvature(view(curvature), etas, i, weights)
        for k in range(len(sums)):
            squared = k >= len(weights)
            multiples, totals = span(weights[k - squared * len(weights)], top, count), span(sums[k], 1, width)
            for i in range(count):
                sums[k, 0] += multiples[i]
            if sparse:
                _add_sparse(table, rows, multiples, squared, totals)
        if len(sums) and not sparse:
            _add_dense(table, rows, weights, top, sums, width)


@kernel
def has_repeats(table: Table, index: Integers, last_seen: Integers) -> bool:
    """Whether a row of a CSR matrix stores a column twice. `last_seen` (p,) starts as -1."""
    seen, found = view(last_seen), False
    for i in range(len(index)):
        for at in range(read_index(table[3], index[i]), read_index(table[3], index[i] + 1)):
            column = read_int32(table[2], at)
            found |= seen[column] == i
            seen[column] = i
    return found


@kernel
def copy_columns(table: Table, index: Integers, chosen: Integers, out: Floats) -> None:
    """out[i, j] = the shifted element (index[i], chosen[j]) of a dense matrix."""
    columns, count = view(chosen), len(chosen)
    for i in range(len(index)):
        row, target, j = table[1] + index[i] * table[3], span(out, i, 1)[0], 0
        following = table[1] + index[min(i + 1, len(index) - 1)] * table[3]
        while j < count:
            column = columns[j]
            if j + LANES <= count and columns[j + LANES - 1] == column + LANES - 1:
                x = read_run(table[0], (row + column * ITEM_SIZES[table[0]],))
                store(target, j, x - read_run(0, (table[2] + 8 * column,)))
                j += LANES
            else:
                prefetch(following + column * ITEM_SIZES[table[0]])
                target[j] = _element(table, row, column)
                j += 1
