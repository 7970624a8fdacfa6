"""A Python expression over a table's columns, which treats new rows as it did the training rows."""

import ast
import builtins
import copy
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from ..columns import Array, as_array, as_numbers, column
from ..groups import Keys
from ..levels import code, declared_levels, is_ordered, is_text, recode
from . import by_group
from .calls import Calls
from .transforms import BASES, NAMESPACE, SUMMARIES, first_unlisted

_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SEES_MISSING = {"fillna", "isna", "notna", "isnull", "notnull", "isnan", "isfinite", "nan_to_num", *SUMMARIES.split()}
_HINTS = {
    "offset": "pass the offset as offset=",
    "lag": "a lag would run across groups and missing rows, so make it a column first",
    "factor": "write C(x) for a categorical",
    "C": "C() must be the outermost call of its factor",
}


def parse(text: str) -> ast.expr:
    """The tree of a formula's Python code, in which a name in backticks has become ``Q("name")``."""
    return ast.parse(_QUOTED.sub(lambda found: found[1] or f"Q({found[2]!r})", text).strip(), mode="eval").body


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def column_node(name: Any) -> ast.expr:
    """The tree that stands for a column."""
    return _call("Q", ast.Constant(name))


def _column_name(node: ast.AST) -> Any:
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(name)], []):
            return name
    return None


def _columns_in(node: ast.AST, skipped_calls: Collection[str] = ()) -> list[Any]:
    if (name := _column_name(node)) is not None:
        return [name]
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in skipped_calls:
        return []
    return [name for child in ast.iter_child_nodes(node) for name in _columns_in(child, skipped_calls)]


@functools.lru_cache(maxsize=256)
def _read_by(source: str) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(_columns_in(parse(source))))


def _is_transform(name: str, callers: Any) -> bool:
    """Whether a called name means the transform. The caller's function comes first, unless it takes only scalars."""
    if name in ("I", "Q") or name not in NAMESPACE:
        return name in ("I", "Q")
    return not callable(callers) or callers is NAMESPACE[name] or getattr(callers, "__module__", None) == "math"


class _Resolver(ast.NodeTransformer):
    """Decides what each name is: a column, one of the transforms, or something of the caller's."""

    def __init__(self, tree: ast.expr, table: Any, scope: Mapping[str, Any]) -> None:
        self.table, self.scope = table, scope
        self.context: dict[str, Any] = {}
        self.modules: dict[str, str] = {}
        nodes = list(ast.walk(tree))
        self.called = {node.func for node in nodes if isinstance(node, ast.Call)}
        self.bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.bound |= {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name, is_called = node.id, node in self.called
        value = self.scope.get(name)
        if name in self.bound or (is_called and _is_transform(name, value)):
            return node
        if not is_called and name in self.table.columns:
            return column_node(name)
        if value is np:
            return ast.Name("np", ast.Load())
        if name in self.scope and (callable(value) or not is_called):
            alias = f"{name}_" if name in NAMESPACE else name
            if isinstance(value, ModuleType):
                self.modules[alias] = value.__name__
            else:
                self.context[alias] = value if callable(value) else copy.copy(value)
            return ast.Name(alias, ast.Load())
        if name in NAMESPACE or hasattr(builtins, name):
            return node
        if is_called:
            raise ValueError(f"the formula calls {name}(), which is unknown: {_HINTS.get(name, 'define it first')}")
        return column(self.table, name)  # type: ignore[no-any-return]  # Raises, and lists the columns.


class _Instrumenter(ast.NodeTransformer):
    """Routes calls through ``__call(number, function, ...)``, and summands through ``__number``."""

    calls = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _SCOPES) or _column_name(node) is not None:
            return node
        self.generic_visit(node)
        if isinstance(node, ast.Call):
            node.args = [ast.Constant(self.calls), node.func, *node.args]
            node.func = ast.Name("__call", ast.Load())
            self.calls += 1
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            node.left, node.right = _call("__number", node.left), _call("__number", node.right)
        return node


@functools.lru_cache(maxsize=256)
def compiled(source: str) -> Any:
    """The code of an expression, which needs the names ``Q``, ``__call`` and ``__number``."""
    tree = ast.Expression(_Instrumenter().visit(parse(source)))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def as_number(value: Any) -> Any:
    """NumPy would add two booleans by ``or``."""
    return value.astype(np.float64) if getattr(value, "dtype", None) == np.dtype(bool) else value


def _nulls(table: Any, name: Any) -> Array:
    return np.asarray(column(table, name).is_null().to_numpy(), bool)


def _as_pandas(values: Any) -> pd.Series:
    """A copy of a column that behaves alike whatever library it came from."""
    if values.dtype.is_temporal():
        series = pd.Series(values.to_numpy(), copy=True)
        if zone := getattr(values.dtype, "time_zone", None):
            series = series.dt.tz_localize("UTC").dt.tz_convert(zone)
        elif values.dtype == nw.Date:
            series = pd.to_datetime(series)
    elif is_text(values):
        series = pd.Series(as_array(values, values.name), copy=True)
    else:  # As float64, since powers and products of integers would overflow unnoticed.
        series = pd.Series(as_numbers(values, f"column {values.name!r}").astype(np.float64), copy=False)
    return series == 1 if values.dtype == nw.Boolean else series


def _numbered_calls(tree: ast.AST) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "__call"]


@functools.lru_cache(maxsize=256)
def _shaping_a_basis(source: str) -> frozenset[int]:
    """The calls within the options of a basis, such as its knots, which all groups share."""
    calls = _numbered_calls(_Instrumenter().visit(parse(source)))
    bases = [call for call in calls if getattr(call.args[1], "id", "") in BASES]
    inside = (call for basis in bases for part in basis.args[3:] + basis.keywords for call in _numbered_calls(part))
    return frozenset(ast.literal_eval(call.args[0]) for call in inside)


@dataclass(frozen=True)
class Expression:
    """Python `source` in which each column is written ``Q("name")``.

    `context` and `modules` hold what it took from the caller's scope. `state` holds what its calls learned
    from the training rows, in the order of evaluation: a transform's state, or a summary such as a mean.
    """

    source: str
    context: dict[str, Any] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    state: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def resolve(cls, tree: ast.expr, table: Any, scope: Mapping[str, Any]) -> Expression:
        """The expression that a tree means, given a table and the caller's variables."""
        resolver = _Resolver(tree, table, scope)
        return cls(ast.unparse(resolver.visit(tree)), resolver.context, resolver.modules)

    @functools.cached_property
    def column(self) -> Any:
        """The name of the column, if the expression is no more than that."""
        return _column_name(parse(self.source))

    @functools.cached_property
    def columns(self) -> tuple[Any, ...]:
        """The names of the columns that it reads."""
        return _read_by(self.source)

    @property
    def key_columns(self) -> tuple[Any, ...]:
        """The names of the columns that say which group's state a row gets."""
        return tuple(self.state.get(by_group.GROUPS, {}).get("columns", ()))

    @functools.cached_property
    def groups(self) -> Keys | None:
        """The keys of those groups. Ask only once the expression has learned."""
        return by_group.keys_of(self.state[by_group.GROUPS]) if self.key_columns else None

    @property
    def stateful(self) -> bool:
        """Whether a call learned something from the training rows. One such as ``log(2)`` did not."""
        numbered = filter(_columns_in, _numbered_calls(_Instrumenter().visit(parse(self.source))))
        return any(self.state.get(ast.literal_eval(call.args[0]), {}) != {} for call in numbered)

    @property
    def unlisted(self) -> str | None:
        """A part of it that is beyond the fixed list of transforms, if there is one."""
        constants = [name for name, value in self.context.items() if not callable(value)]
        return first_unlisted(parse(self.source), constants)

    def evaluate(self, table: Any, label: str, learn: bool = False, by: Sequence[Any] = ()) -> tuple[Any, Array]:
        """Its value, and the rows in which it read a null: ``x > 0`` is no more known than x is.

        `by` names the key columns of groups that learn for themselves.
        """
        index = table.to_native().index if table.implementation.is_pandas() else pd.RangeIndex(len(table))
        inputs = {name: self._input(table, name, learn).set_axis(index) for name in self.columns}
        missing = np.zeros(len(table), bool)
        for name in set(_columns_in(parse(self.source), _SEES_MISSING)):
            missing |= inputs[name].isna().to_numpy() if inputs[name].dtype != bool else _nulls(table, name)
        calls = Calls(
            self.state, table, index, learn, by, _shaping_a_basis(self.source), None if learn else self.groups
        )
        names: dict[str, Any] = {name: import_module(module) for name, module in self.modules.items()}
        names |= self.context | NAMESPACE | {"Q": inputs.__getitem__, "__call": calls, "__number": as_number}
        try:
            with np.errstate(all="ignore"):
                value = eval(compiled(self.source), names)
            if isinstance(value, pd.Series) and not value.index.equals(index) and index.isin(value.index).all():
                value = value.reindex(index)  # pandas has aligned it with a series of the caller's.
        except Exception as error:
            hint = "; a power is written **" if "^" in self.source else ""
            raise ValueError(f"cannot evaluate {label} in the formula: {error}{hint}") from error
        return value, missing

    def _input(self, table: Any, name: Any, learn: bool) -> pd.Series:
        """A column. The order of its categories is that of the training rows, whatever new rows declare."""
        values, entry = column(table, name), f"order of {name}"
        if learn and is_ordered(values):
            self.state[entry] = declared_levels(values)
        if entry not in self.state:
            return _as_pandas(values)
        order = self.state[entry]
        return pd.Series(pd.Categorical.from_codes(recode(code(values, str(name)), order), order, ordered=True))
