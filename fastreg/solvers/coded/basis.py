"""Aliased columns and a well-conditioned basis, for a design whose coded columns must stay as they are.

The coded columns are eliminated first. Each dense column that cancels against what precedes it is replaced by its
residual, which a row can form from its own entries. The Gram matrix of the residuals then shows what rounding left
in them, so a few rounds in float64 do the work of one double-double factorisation.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.blas import serial_blas
from ...engine.fitting.exact_cholesky import ALIAS_TOLERANCE
from ...engine.fitting.fallback_state import Fallback
from ...engine.runtime.views import Floats, Integers
from .elimination import Factor, Order, eliminate, write_factor

_SETTLED = 1e3
"""The amplification up to which a column is left as it is."""

_ROUNDS = 16


class NeedsDenseRows(Exception):
    """The coded columns themselves are too ill-conditioned to be left as they are."""


class _Search(NamedTuple):
    m: Fallback
    order: Order
    dense: Integers  # The columns that can be replaced, and a least squares response. They end `order.rest`.
    form_gram: Callable[[], Floats]  # In the model's present basis.
    norms: Floats  # Of the scaled columns as given.


def _shift(m: Fallback, dense: Integers) -> None:
    """Start from the shifted columns."""
    m.basis[dense] = 0.0
    m.basis[dense, 0] = -m.origin[dense] * m.scale[dense]
    m.basis[dense, dense] = 1.0


def _factor(s: _Search, gram: Floats) -> tuple[Factor, Floats]:
    """The factor, in which newly found noise is aliased, and a bound on each dense residual's share of its terms."""
    m, size, at = s.m, len(s.norms), len(s.order.rest) - len(s.dense)
    squares, cancelled = gram[s.dense, s.dense], abs(m.basis[s.dense, :size]) @ s.norms
    while True:
        is_open = (s.dense < m.columns) & (m.aliased[s.dense] == 0)
        m.aliased[s.dense[is_open & (squares <= (ALIAS_TOLERANCE * cancelled) ** 2)]] = True
        factor = eliminate(gram, s.order, m.aliased[:size] != 0, 1e300)
        shares = np.sqrt(factor.pivots[at:].clip(0) + 1e-12 * squares) / cancelled
        noise = s.dense[(s.dense < m.columns) & (m.aliased[s.dense] == 0) & (shares <= ALIAS_TOLERANCE)]
        if not len(noise):
            return factor, shares
        m.aliased[noise[0]] = True  # Later columns have been regressed on it.
        m.basis[noise[0], :size] = _composed(s, factor.rows[s.order.rest == noise[0]])


def _composed(s: _Search, rows: Floats) -> Floats:
    """Combinations of the packed columns, as combinations of the scaled ones."""
    direct = rows.copy()
    direct[:, s.dense] = 0.0
    with serial_blas():
        return np.asarray(direct + rows[:, s.dense] @ s.m.basis[s.dense, : len(s.norms)])


def _settle(s: _Search, gram: Floats) -> tuple[Factor, Floats]:
    """Replace dense columns until none cancels, and return `_factor` of the last Gram matrix."""
    m, size, at = s.m, len(s.norms), len(s.order.rest) - len(s.dense)
    for _ in range(_ROUNDS):
        factor, shares = _factor(s, gram)
        rows = factor.rows[at:]
        cancels = ~(rows**2 @ gram.diagonal()[:size] <= _SETTLED * factor.pivots[at:])
        cancels &= (m.aliased[s.dense] == 0) & (shares > 0.01 * ALIAS_TOLERANCE)
        if not cancels.any():
            return factor, shares
        m.basis[s.dense[cancels], :size] = _composed(s, rows[cancels])
        gram = s.form_gram()
    raise NeedsDenseRows


def _frozen_codes(s: _Search, factor: Factor) -> tuple[Integers, Floats]:
    """The coded columns that the factor froze although they are not 0, and their dependencies."""
    is_coded = factor.frozen & ~np.isin(s.order.rest, s.dense) & (s.norms[s.order.rest] > 0)
    vectors = factor.rows[is_coded]
    whole = np.round(vectors)  # Indicators depend on each other through whole numbers.
    errors = abs(vectors - whole) * s.norms
    return s.order.rest[is_coded], np.where(errors <= 1e-8 * s.norms[s.order.rest[is_coded], None], whole, vectors)


def _confirm(s: _Search, vectors: Floats) -> None:
    """Raise unless the rows bear out dependencies, of which the Gram matrix shows only half the digits.

    A combination of them stands in for the first dense column, or for the intercept.
    """
    m, size, column = s.m, len(s.norms), 0 if s.m.intercept else next(iter(s.dense), -1)
    if column < 0 or not len(vectors):
        return
    mixed = np.log(np.arange(len(vectors)) + 2.5) @ (vectors / (abs(vectors) @ s.norms)[:, None])
    kept, aliased = m.basis[column, :size].copy(), m.aliased[column]
    m.basis[column, :size], m.aliased[column] = mixed, False
    residual = s.form_gram()[column, column]
    m.basis[column, :size], m.aliased[column] = kept, aliased
    if not residual <= 1e-24 * len(vectors):
        raise NeedsDenseRows


def _by_last_column(vectors: Floats, norms: Floats) -> tuple[Integers, Floats]:
    """Recombine dependencies so that each ends in a column that no other has: the one that is aliased."""
    terms = vectors * norms
    columns, waiting = np.zeros(len(terms), np.int64), np.ones(len(terms), bool)
    changed = np.arange(len(terms))
    while waiting.any():
        own = terms[changed] / abs(terms[changed]).max(axis=1, keepdims=True)
        terms[changed] = own = np.where(abs(own) > 1e-12, own, 0.0)
        columns[changed] = np.where(
            waiting[changed], len(norms) - 1 - (own[:, ::-1] != 0).argmax(axis=1), columns[changed]
        )
        column = columns[waiting].max()
        pivot = np.argmax(abs(terms[:, column]) * waiting)
        waiting[pivot], changed = False, np.flatnonzero(terms[:, column])
        changed = changed[changed != pivot]
        terms[changed] -= np.outer(terms[changed, column] / terms[pivot, column], terms[pivot])
    vectors = np.divide(terms, norms, out=np.zeros_like(terms), where=terms != 0)
    return columns, vectors / vectors[np.arange(len(columns)), columns, None]


def _norms(m: Fallback, gram: Floats, size: int) -> Floats:
    """The norms of the scaled columns, from the Gram matrix of the shifted ones."""
    shift = m.origin[:size] * m.scale[:size]
    return np.asarray(np.sqrt(abs(gram.diagonal()[:size] + shift * (2.0 * gram[0, :size] + shift * gram[0, 0]))))


def find_basis(m: Fallback, order: Order, dense: Integers, form_gram: Callable[[], Floats]) -> None:
    """Set `m.basis` and `m.aliased`; and for least squares, the factor, the estimate and its loss in that basis.

    `order` is that of the design's columns and a least squares response. It ends with the `dense` ones.
    """
    q, size = int(m.columns), int(m.columns + m.linear)
    m.rebased = m.pivoted = True
    m.basis[0, 0] = 1.0
    _shift(m, dense)
    gram = form_gram()
    s = _Search(m, order, dense, form_gram, _norms(m, gram, size))
    empty = np.flatnonzero(s.norms[:q] == 0)
    m.aliased[empty] = True
    factor, shares = _settle(s, gram)

    frozen, vectors = _frozen_codes(s, factor)
    _confirm(s, vectors)
    found = dense[(m.aliased[dense] != 0) & (s.norms[dense] > 0)]
    aliased, dependencies = _by_last_column(np.vstack([vectors, m.basis[found, :size]]), s.norms)
    m.aliased[found], m.aliased[aliased] = False, True
    if set(aliased) != {*frozen, *found}:  # The design's own order blames other columns.
        _shift(m, dense)
        factor, shares = _settle(s, form_gram())
        if np.count_nonzero(m.aliased[:q]) != len(aliased) + len(empty):
            raise NeedsDenseRows
    if (factor.frozen & (m.aliased[order.rest] == 0) & (order.rest < q)).any():
        raise NeedsDenseRows
    m.basis[aliased, :size] = dependencies
    m.basis[empty, empty] = 1.0
    if m.linear:
        write_factor(factor, order, m)
        m.coef[:q], m.frozen[q] = -factor.rows[-1, :q], False
        m.loss = 0.5 * factor.pivots[-1] if shares[-1] > 1e-15 else 0.0
        m.null_loss *= m.null_loss > 0.5 * (2e-15 * s.norms[q]) ** 2
