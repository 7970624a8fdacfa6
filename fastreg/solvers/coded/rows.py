"""A model's rows with their coded columns left as codes, in the role of the solvers' `rows`."""

from typing import Any

import numpy as np

from ...core.blas import product
from ...engine import status
from ...engine.coded import passes, scores
from ...engine.coded.state import CodedModel, CodedRows, CodedSums
from ...engine.coded.totals import clear_upper, merge_coded, write_pair
from ...engine.families import gaussian
from ...engine.fitting import meat
from ...engine.fitting.fallback_state import Fallback
from ...engine.fitting.firth import add_penalty_gradient
from ...engine.fitting.passes import add_derivatives, add_gram, merge, survey
from ...engine.fitting.rebase import adopt_basis, unshift
from ...engine.fitting.separation import count_margins
from ...engine.fitting.settings import derive
from ...engine.rows.state import HC2, TILE, Model, Rows, Settings, Sums
from ...engine.runtime.jit import Kernel, Likelihood, row_pass
from ...engine.runtime.structs import Struct
from ...engine.runtime.views import Floats, Integers
from .basis import find_basis
from .elimination import Order, eliminate, write_factor
from .meat import form_sparse_meat
from .plan import Coding

_TWINS = {
    survey: passes.survey,
    add_gram: passes.add_gram,
    add_derivatives: passes.add_derivatives,
    count_margins: passes.count_margins,
    add_penalty_gradient: scores.add_penalty_gradient,
    meat.add_meat: scores.add_meat,
}


def _scalars(kind: type[Struct]) -> Integers:
    """Where a struct keeps the scalars that may change. Among the settings, only fractions such as alpha do."""
    own = (field for name, field in kind.fields.items() if name not in Settings.fields or field.dtype is np.float64)
    return np.array([field.at for field in own if not field.dimensions])


_MODEL_SCALARS, _SUMS_SCALARS = _scalars(Model), _scalars(Sums)


def _symmetric(upper: Floats, size: int) -> Floats:
    return np.where(np.tri(size, dtype=bool), upper[:size, :size].T, upper[:size, :size])


def structs_for(settings: Settings) -> tuple[type[Rows], type[Sums], Kernel]:
    """The structs that passes with these settings work in, and the kernel that adds up their sums."""
    return (CodedRows, CodedSums, merge_coded) if settings.coded_columns else (Rows, Sums, merge)


def with_codes(family: Likelihood, settings: Settings, rows: Any) -> Any:
    """Rows whose passes leave columns as codes, if their ``coding`` is not None."""
    return rows if rows.coding is None else CodedModelRows(family, settings, rows)


def _narrow_settings(family: Likelihood, settings: Settings, coding: Coding) -> Settings:
    """The settings of the model that coded passes see."""
    narrow = settings.changed(columns=coding.tile_columns)
    derive(family, narrow, TILE, bool(settings.fallback_order))
    narrow.dense_columns, narrow.coded_columns = len(coding.dense), len(coding.coded)
    narrow.paired_columns, narrow.depth = coding.paired, coding.depth
    narrow.tile_entries = coding.depth * narrow.tile_length
    users = sum(family.columns(predictor, 3)[1] > 1 for predictor in range(narrow.predictors))
    narrow.pairs = users * (users + 1) // 2
    return narrow


class _Parameters:
    """Where a model's parameters lie, for the dense columns and for the coded ones of each predictor."""

    def __init__(self, m: Model, coding: Coding) -> None:
        self.count, count = int(m.parameters), int(m.predictors)
        firsts, widths = m.first_column[:count], m.width[:count]
        self.corners = (m.first_parameter[:count] - firsts).tolist()  # Where design column 0 would be.
        self.users = np.flatnonzero((widths > 0) & (firsts + widths == m.columns)).tolist()
        self.columns = [
            coding.dense[(coding.dense >= first) & (coding.dense < first + width)]
            for first, width in zip(firsts, widths, strict=True)
        ]
        self.dense = np.concatenate([corner + own for corner, own in zip(self.corners, self.columns, strict=True)])
        self.coded = np.add.outer(np.array(self.corners)[self.users], coding.coded)

    def order(self, coding: Coding, size: int, threads: int | None) -> Order:
        """Eliminate the diagonal blocks, then the other coded columns, the dense ones, and any response."""
        blocks = [self.corners[a] + coding.diagonal.start for a in self.users]
        rest = [self.coded[:, : coding.paired].ravel(), self.dense, np.arange(self.count, size)]
        return Order(blocks, len(coding.coded) - coding.paired, np.concatenate(rest), threads)


class CodedModelRows:
    """Runs the passes that have a coded twin on `narrow` rows, and any other on the `plain` ones."""

    def __init__(self, family: Likelihood, settings: Settings, plain: Any) -> None:
        coding: Coding = plain.coding
        own = _narrow_settings(family, settings, coding)
        self.coding, self.plain, self.narrow = coding, plain, plain.narrowed(own)
        self.m, self.sums = CodedModel.new(own), CodedSums.new(own)
        self.m.coded[len(coding.dense) : own.columns] = 1
        # The design columns and the response, and the rows of the narrow tile that they fill.
        self.columns = np.append(coding.dense, settings.columns)
        self.tile_rows = np.append(np.arange(len(coding.dense)), own.columns)
        self.parameters: Any = None
        self.version, self.factored, self.threads = -1, 0, plain.threads

    def _arrange(self, m: Model) -> _Parameters:
        if self.parameters is None or self.parameters.count != m.parameters:
            self.parameters = at = _Parameters(m, self.coding)
            own, widths = self.m, [len(columns) for columns in at.columns]
            own.first_column[:], own.width[: len(widths)] = m.first_column, widths
            own.first_parameter[: len(widths)] = np.cumsum([0, *widths[:-1]])
            own.uses_codes[:] = 0
            own.uses_codes[at.users] = 1
        return self.parameters  # type: ignore[no-any-return]

    def _take_packing(self, m: Model) -> None:
        own, columns, rows = self.m, self.columns, self.tile_rows
        m.coded[: m.columns], m.hessian_cost = self.coding.groups, 2.0
        own.shift[rows], own.means[rows], own.class_weights[:] = m.shift[columns], m.means[columns], m.class_weights
        own.loaded[:] = 0
        if m.rebased:
            own.scale[rows], own.aliased[rows] = m.scale[columns], m.aliased[columns]
            basis = m.basis[columns]
            own.basis[rows[:, None], rows] = basis[:, columns]
            own.loadings[rows, : own.coded_columns] = loadings = basis[:, self.coding.coded]
            own.loaded[rows] = loadings.any(axis=1) & (m.aliased[columns] == 0)
        self.version = int(m.version)

    def _take_inverse(self, m: Model) -> None:
        """Of H^-1 = T' diag(precision) T, form the elements that leverage needs."""
        own, coding, q = self.m, self.coding, int(m.columns)
        rest = np.concatenate([coding.dense, coding.coded[: coding.paired]])
        root = m.inverse[rest, :q] * np.sqrt(m.precision[rest])[:, None]
        inverse = product(root.T, root[:, rest], self.threads)
        dense, count = len(coding.dense), len(coding.coded)
        own.inverse[:dense, :dense] = inverse[coding.dense, :dense]
        own.inverse_with_dense[:, :dense], own.inverse_with_coded[:, : coding.paired] = np.hsplit(
            inverse[coding.coded], [dense]
        )
        own.inverse_diagonal[:count] = np.einsum("ij,ij->j", root, root)[coding.coded]
        own.inverse_diagonal[coding.paired : count] += (m.precision[:q] * m.inverse.diagonal()[:q] ** 2)[
            coding.diagonal
        ]

    def apply(self, twin: row_pass, family: Likelihood, m: Model) -> CodedSums:
        """Run a coded pass at the state of the whole model `m`, and return its sums."""
        own, at = self.m, self._arrange(m)
        if self.version != m.version or not m.shifted:
            self._take_packing(m)
        own.words[_MODEL_SCALARS], own.totals[:] = m.words[_MODEL_SCALARS], m.totals
        own.parameters, own.pivoted, own.tally = len(at.dense), False, 0
        own.coef[: len(at.dense)], own.effects[at.users, : own.coded_columns] = m.coef[at.dense], m.coef[at.coded]
        if m.limited or twin is passes.count_margins:
            own.direction[: len(at.dense)] = m.direction[at.dense]
            own.pushes[at.users, : own.coded_columns] = m.direction[at.coded]
        if twin is scores.add_penalty_gradient or (twin is scores.add_meat and (m.robust >= HC2 or m.with_penalty)):
            self._take_inverse(m)
        self.narrow.run(twin, family, own, self.sums)
        if own.shifted and not m.shifted:
            m.shift[self.columns], m.shifted = own.shift[self.tile_rows], True
        return self.sums

    def _write_hessian(self, m: Model, out: Floats) -> None:
        """Write the Hessian that the last pass formed into the upper triangle of `out`."""
        at, own, coding = self._arrange(m), self.sums, self.coding
        clear_upper(out, at.count)
        pairs = [(a, b) for a in at.users for b in at.users if a <= b]
        for pair, (a, b) in enumerate(pairs):
            columns = np.where(coding.dense >= m.first_column[a], coding.dense, -1)
            write_pair(own, pair, columns, coding.coded, at.corners[a], at.corners[b], out)
        out[at.dense[:, None], at.dense] = _symmetric(own.hessian, len(at.dense))
        for b, columns in enumerate(at.columns):
            if at.users and len(columns) and b not in at.users:
                out[at.coded[0], at.corners[b]] = own.with_constant[b, : own.coded_columns]

    def _write_gram(self, m: Model, out: Floats) -> None:
        own, coding, q = self.sums, self.coding, int(m.columns)
        clear_upper(out, q + 1)
        write_pair(own, 0, coding.dense, coding.coded, 0, 0, out)
        out[coding.dense[:, None], coding.dense] = _symmetric(own.hessian, len(coding.dense))
        out[coding.dense, q], out[q, q] = own.gradient[: len(coding.dense)], own.loss
        out[coding.coded, q] = own.coded_gradient[0, : own.coded_columns]

    def run(self, kernel: row_pass, family: Likelihood, m: Model, sums: Sums) -> None:
        """Make a pass, and leave the same sums as the dense one would."""
        if kernel not in _TWINS or (kernel is meat.add_meat and m.balanced and m.with_hessian):
            m.coded[: m.columns] = self.coding.groups
            self.plain.run(kernel, family, m, sums)
            self.version = -1
            return
        own, at = self.apply(_TWINS[kernel], family, m), self.parameters
        sums.words[_SUMS_SCALARS], sums.totals[:] = own.words[_SUMS_SCALARS], own.totals
        if kernel is survey:
            sums.extent[self.columns] = own.extent[self.tile_rows]
            sums.extent[self.coding.coded] = own.coded_extent[: own.coded_columns]
        elif kernel is add_gram:
            self._write_gram(m, sums.hessian)
        elif kernel is not count_margins:
            sums.gradient[:] = 0.0
            sums.gradient[at.dense] = own.gradient[: len(at.dense)]
            sums.gradient[at.coded] = own.coded_gradient[at.users, : own.coded_columns]
            if m.with_hessian and kernel is not add_penalty_gradient:
                self._write_hessian(m, sums.hessian)

    def form_meat(self, family: Likelihood, m: Model, sums: Sums) -> None:
        """Rows that are independent add to the meat as they do to a Hessian. Others are summed as sparse matrices."""
        m.with_hessian = not ((m.tally or m.balanced) and hasattr(self.narrow, "source"))
        if m.with_hessian:
            meat.form_meat.function(family, self, m, sums)
            return
        meat.choose_unit(m)
        self.run(meat.add_meat, family, m, sums)
        m.gradient[:] = sums.gradient
        # The scores have every column for every predictor, the dense ones first.
        position = np.argsort(np.concatenate([self.coding.dense, self.coding.coded]))
        runs = zip(range(m.predictors), m.first_column, m.width, strict=False)
        places = np.concatenate([a * m.columns + position[first : first + width] for a, first, width in runs])
        form_sparse_meat(family, self.narrow, self.m, m, places)

    def _forget_factor(self, m: Model, size: int) -> None:
        """Clear the factor of a model of another size, such as the null model."""
        if size != self.factored:
            m.inverse[: self.factored] = 0.0
            self.factored = size

    def factor_hessian(self, m: Model, sums: Sums, size: int, freeze_above: float) -> None:
        """Factor with the diagonal block first."""
        order = self._arrange(m).order(self.coding, size, self.threads)
        self._forget_factor(m, size)
        write_factor(factor := eliminate(sums.hessian, order, m.frozen[:size] != 0, freeze_above), order, m)
        if size > m.parameters:
            m.upper[size - 1, size - 1] = factor.pivots[-1]

    def orthogonalise(self, family: Likelihood, m: Fallback, sums: Sums) -> None:
        """Find the aliased columns, and a basis in which only the dense columns have changed."""
        unshift(m)
        if m.status & status.NO_ESTIMATE:
            return
        coding, first = self.coding, int(m.intercept)
        m.scale[coding.coded] = 1.0

        def form_gram() -> Floats:
            m.version += 1
            self.apply(passes.add_gram, gaussian, m)
            self._write_gram(m, sums.hessian)
            return sums.hessian

        dense = self.columns[first : len(coding.dense) + m.linear]
        rest = np.concatenate([coding.coded[: coding.paired], np.arange(first), dense])
        order = Order([coding.diagonal.start], len(coding.coded) - coding.paired, rest, self.threads)
        find_basis(m, order, dense, form_gram)
        adopt_basis(m)
