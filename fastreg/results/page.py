"""A printed report, laid out once for terminals and notebooks."""

import abc
import html
import math
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

_WIDTH = 100


class Grid(NamedTuple):
    """A table whose first row is its header. Only the columns numbered in `text` are aligned left."""

    rows: Sequence[Sequence[str]]
    text: tuple[int, ...] = (0,)


class Page(str):
    """Text that shows itself without quotes at a prompt, and as HTML in a notebook."""

    html: str

    def __repr__(self) -> str:
        return str.__str__(self)

    def _repr_html_(self) -> str:
        return self.html


class Printed(abc.ABC):
    """A result that shows itself as a `Page`."""

    @abc.abstractmethod
    def _page(self) -> Page: ...

    def __repr__(self) -> str:
        return repr(self._page())

    def _repr_html_(self) -> str:
        return self._page().html


def number(value: Any, digits: int = 4) -> str:
    """A number to `digits` significant digits, without an exponent if it is of ordinary size."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{value:+}"
    if 10**digits - 0.5 <= abs(value) < 1e9 or not value:
        return f"{value + 0.0:,.0f}"
    return f"{value:#,.{digits}g}".removesuffix(".")


def probability(p: float) -> str:
    """A p-value."""
    return "NaN" if math.isnan(p) else f"{p:.3f}" if p >= 0.001 else f"{p:.1e}" if p > 1e-300 else "<1e-300"


def _visible(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _length(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in text)


def _grid_text(grid: Grid) -> str:
    columns = []
    for at, cells in enumerate(zip(*grid.rows, strict=True)):
        shown = [_visible(cell) for cell in cells]
        width = max(map(_length, shown))
        gaps = [" " * (width - _length(cell)) for cell in shown]
        columns.append([c + gap if at in grid.text else gap + c for c, gap in zip(shown, gaps, strict=True)])
    header, *body = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return "\n".join([header, "-" * max(map(_length, [header, *body])), *body])


def _grid_html(grid: Grid) -> str:
    """Styles are inline, since notebooks strip style sheets from outputs that they do not trust."""

    def line(row: Sequence[str], tag: str) -> str:
        sides = ("left" if at in grid.text else "right" for at in range(len(row)))
        cells = (
            f'<{tag} style="text-align:{side};padding:.2em .7em">{html.escape(cell)}</{tag}>'
            for side, cell in zip(sides, row, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head = f'<thead style="border-bottom:1px solid">{line(grid.rows[0], "th")}</thead>'
    body = "".join(line(row, "td") for row in grid.rows[1:])
    style = "border-collapse:collapse;margin:0 0 1em;white-space:nowrap;font-variant-numeric:tabular-nums"
    return f'<table style="{style}">{head}<tbody>{body}</tbody></table>'


def compose(title: str, *parts: Grid | list[str]) -> Page:
    """A title above tables and paragraphs. A paragraph is a list of lines, and empty ones are left out."""
    text, markup = [_visible(title)], [f"<p><strong>{html.escape(title)}</strong></p>"]
    for part in parts:
        if isinstance(part, Grid):
            text.append(_grid_text(part))
            markup.append(_grid_html(part))
        elif part:
            wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            text.append("\n".join(wrapper.fill(_visible(line)) for line in part))
            markup.append(f"<p>{'<br>'.join(map(html.escape, part))}</p>")
    page = Page("\n\n".join(text))
    # The classes stop MathJax from reading dollar signs in names as formulas.
    page.html = f'<div class="tex2jax_ignore mathjax_ignore">{"".join(markup)}</div>'
    return page
