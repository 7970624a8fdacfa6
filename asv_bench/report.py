"""Verdicts, tables and the chart, from the rows that `compare` stores."""

from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from .benchmarks.checks import distance

Row = dict[str, Any]
BROKEN = ("FAILED", "DISAGREE")
HEADER = ["Case", "fastreg", "Against", "Its figure", "Ratio", "Must", "Aim", "Verdict"]


class Judgement(NamedTuple):
    peer: str | None  # the fastest
    ratio: float | None
    verdict: str
    notes: list[str]


def _margin(row: Row, ratio: float, target: str) -> float:
    """At least 1 if the target is met, and 0 if there is none."""
    if row[target] is None:
        return 0.0
    return row[target] / ratio if row["cost"] else ratio / row[target]


def judge(row: Row) -> Judgement:
    notes, sound = [], {}
    for name, outcome in row["outcomes"].items():
        if fault := next((kind for kind in ("skipped", "failed") if kind in outcome), None):
            notes.append(f"{name} {fault}: {outcome[fault]}")
        else:
            sound[name] = outcome
    failed = any(name.startswith("fastreg") and name not in sound for name in row["outcomes"])

    answers = [(name, outcome["answer"]) for name, outcome in sound.items() if "answer" in outcome]
    gaps = {name: distance(answers[0][1], answer) for name, answer in answers[1:]}
    apart = [f"{name} differs from {answers[0][0]} by {gap:.1e}" for name, gap in gaps.items() if gap > row["tol"]]

    ours = sound.pop("fastreg", None)
    peer = min(sound, key=lambda name: sound[name]["amount"], default=None)
    if failed or apart:
        return Judgement(peer, None, "FAILED" if failed else "DISAGREE", notes + apart)
    if ours is None or (peer is None and not row["cost"]):
        return Judgement(peer, None, "", notes)
    cost = ours["amount"] / (sound[peer]["amount"] if peer else 1)
    ratio = cost if row["cost"] else 1 / cost
    verdict = "aim" if _margin(row, ratio, "aim") >= 1 else "must" if _margin(row, ratio, "must") >= 1 else "SHORT"
    return Judgement(peer, ratio, verdict if row["must"] else "", notes)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _amount(row: Row, name: str | None) -> str:
    amount = row["outcomes"].get(name, {}).get("amount")
    if amount is None:
        return ""
    return f"{_figure(amount * 1000)} ms" if row["unit"] == "s" else f"{_figure(amount)} {row['unit']}"


def cells(name: str, row: Row) -> list[str]:
    peer, ratio, verdict, _ = judge(row)
    unit = f" {row['unit']}" if row["cost"] and list(row["outcomes"]) == ["fastreg"] else "x"
    targets = [f"{'<= ' * row['cost']}{_figure(row[key])}{unit}" if row[key] else "" for key in ("must", "aim")]
    shown = "" if ratio is None else _figure(ratio) + unit
    return [name, _amount(row, "fastreg"), peer or "", _amount(row, peer), shown, *targets, verdict]


def tables(rows: dict[str, Row], style: str, targets: bool = True) -> str:
    """A table a group, with the sweep's worst ratio first, and under each what went wrong."""
    parts = []
    for group in dict.fromkeys(row["group"] for row in rows.values()):
        names = [name for name, row in rows.items() if row["group"] == group]
        if group == "sweep":
            names.sort(key=lambda name: judge(rows[name]).ratio or 0)
        align = ["left", "right", "left", "right", "right", "right", "right", "left"]
        parts.append(f"### {group.capitalize()}")
        shown = slice(None if targets else HEADER.index("Must"))
        lines = [cells(name, rows[name])[shown] for name in names]
        parts.append(tabulate(lines, HEADER[shown], style, colalign=align[shown]))
        parts.append("\n".join(f"- {name}: {note}" for name in names for note in judge(rows[name]).notes))
    return "\n\n".join(filter(None, parts)) + "\n"


def chart(rows: dict[str, Row], path: Path) -> None:
    """Speed-ups over the fastest peer, on a logarithmic axis."""
    from matplotlib.figure import Figure

    judged = {name: judge(row) for name, row in rows.items() if not row["cost"]}
    bars = sorted((j.ratio, name, j.peer) for name, j in judged.items() if j.ratio and "fastreg," not in j.peer)
    if not bars:
        raise SystemExit("No chart: none of these cases has times for both fastreg and a peer.")
    ratios, names, peers = zip(*bars, strict=True)
    figure = Figure(figsize=(9, 1 + 0.27 * len(bars)), layout="constrained")
    ax = figure.subplots()
    colours = ["#2a6f97" if ratio >= 1 else "#c1440e" for ratio in ratios]
    drawn = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    labels = [f"{_figure(ratio)}x {peer}" for ratio, peer in zip(ratios, peers, strict=True)]
    ax.bar_label(drawn, labels, padding=4, fontsize=9)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="Times as fast as the fastest peer", ylim=(-0.7, len(bars) - 0.3))
    ax.set_xlim(1 if ratios[0] >= 1 else ratios[0] / 8, max(ratios[-1], 1) * 4)
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.xaxis.set_minor_formatter("")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
