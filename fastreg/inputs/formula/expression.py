"""A Python expression over a table's columns, which treats new rows as it did the training rows."""

import ast
import builtins
import copy
import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from numbers import Number
from types import ModuleType
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from ..columns import Array, as_array, as_numbers, column
from ..levels import is_text
from .transforms import NAMESPACE, apply_stateful, first_unlisted, is_stateful

_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SEES_MISSING = frozenset(["fillna", "isna", "notna", "isnull", "notnull", "isnan", "isfinite", "nan_to_num"])
_HINTS = {
    "offset": "pass the offset as offset=",
    "lag": "a lag would run across groups and missing rows, so make it a column first",
    "factor": "write C(x) for a categorical",
    "C": "C() must be the outermost call of its factor",
}


def parse(code: str) -> ast.expr:
    """The tree of a formula's Python code, in which a name in backticks has become ``Q("name")``."""
    return ast.parse(_QUOTED.sub(lambda found: found[1] or f"Q({found[2]!r})", code).strip(), mode="eval").body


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
        if name in self.bound or (is_called and (name in NAMESPACE or name == "Q")):
            return node
        if not is_called and name in self.table.columns:
            return column_node(name)
        value = self.scope.get(name)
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
def _compile(source: str) -> Any:
    tree = ast.Expression(_Instrumenter().visit(parse(source)))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def _number(value: Any) -> Any:
    """NumPy would add two booleans by ``or``."""
    return value.astype(np.float64) if getattr(value, "dtype", None) == np.dtype(bool) else value


def _as_pandas(values: Any) -> tuple[pd.Series, Array]:
    """A copy of a column that behaves alike whatever library it came from, and which of its rows are null."""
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
    return (series == 1 if values.dtype == nw.Boolean else series), series.isna().to_numpy()


@dataclass(frozen=True)
class Expression:
    """Python `source` in which each column is written ``Q("name")``.

    `context` and `modules` hold what it took from the caller's scope. `state` holds what its calls learned
    from the training rows, in the order of evaluation: a transform's state, or a summary such as a mean.
    """

    source: str
    context: dict[str, Any] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)
    state: dict[int, Any] = field(default_factory=dict)

    @classmethod
    def resolve(cls, tree: ast.expr, table: Any, scope: Mapping[str, Any]) -> "Expression":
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
        return tuple(dict.fromkeys(_columns_in(parse(self.source))))

    @property
    def stateful(self) -> bool:
        """Whether a call learned something from the training rows. One such as ``log(2)`` did not."""
        calls = (node for node in ast.walk(_Instrumenter().visit(parse(self.source))) if isinstance(node, ast.Call))
        numbered = (call for call in calls if getattr(call.func, "id", None) == "__call" and _columns_in(call))
        return any(self.state.get(ast.literal_eval(call.args[0]), {}) != {} for call in numbered)

    @property
    def unlisted(self) -> str | None:
        """A part of it that is beyond the fixed list of transforms, if there is one."""
        constants = [name for name, value in self.context.items() if not callable(value)]
        return first_unlisted(parse(self.source), constants)

    def evaluate(self, table: Any, label: str, learn: bool = False) -> tuple[Any, Array]:
        """Its value, and the rows in which it read a null: ``x > 0`` is no more known than x is."""
        inputs = {name: _as_pandas(column(table, name)) for name in self.columns}
        missing = np.zeros(len(table), bool)
        for name in set(_columns_in(parse(self.source), _SEES_MISSING)):
            missing |= inputs[name][1]

        def call(number: int, function: Any, /, *args: Any, **keywords: Any) -> Any:
            if is_stateful(function):
                state = self.state.setdefault(number, {}) if learn else copy.deepcopy(self.state[number])
                result = apply_stateful(function, state, *args, **keywords)
                return pd.Series(result, copy=False) if type(result) is np.ndarray and result.ndim == 1 else result
            if number in self.state:
                return self.state[number]
            result = function(*args, **keywords)
            if learn and isinstance(result, Number | pd.Timestamp):
                self.state[number] = result
            return result

        names: dict[str, Any] = {name: import_module(module) for name, module in self.modules.items()}
        names |= self.context | NAMESPACE | {"Q": lambda name: inputs[name][0], "__call": call, "__number": _number}
        try:
            with np.errstate(all="ignore"):
                return eval(_compile(self.source), names), missing
        except Exception as error:
            hint = "; a power is written **" if "^" in self.source else ""
            raise ValueError(f"cannot evaluate {label} in the formula: {error}{hint}") from error
