"""Time fastreg beside its peers, having checked that their answers agree."""

import argparse
import json
import os
import platform
import sys
import time
import warnings
from fnmatch import fnmatchcase
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from . import report
from .benchmarks.case import Case
from .benchmarks.cases import TABLE
from .benchmarks.checks import sample
from .benchmarks.jobs import Contender, best

DEFAULT_GROUPS = ["fits", "tables", "costs", "features"]
PAUSE = 0.2  # seconds for the last contender's idle threads to stop spinning
ROUNDS = 3  # quick contenders take turns, since a shared machine's speed drifts
LIBRARIES = {"numpy", "numba", "scipy", "pandas", "polars", "polars_ds", "scikit-learn", "scikit-learn-intelex"}
LIBRARIES |= {"statsmodels", "glum", "firthmodels", "formulaic", "dask", "dask-glm", "pyfixest"}


def select(patterns: list[str]) -> list[tuple[str, Case]]:
    """A pattern is a group, or part of a case's name with shell wildcards, optionally after `group/`."""
    chosen = {}
    for pattern in patterns or DEFAULT_GROUPS:
        group, _, part = (f"{pattern}/" if pattern in TABLE else pattern).rpartition("/")
        groups = [name for name in TABLE if fnmatchcase(name, group)] if group else DEFAULT_GROUPS
        found = {c.name: (g, c) for g in groups for c in TABLE[g] if fnmatchcase(c.name, f"*{part}*")}
        if not found:
            sys.exit(f"No case matches {pattern!r}; see --list.")
        chosen |= found
    return list(chosen.values())


def measure(case: Case, contender: Contender) -> dict[str, Any]:
    """The amount measured and a sample of the answer; or why it was skipped, or how it failed."""
    outcome: dict[str, Any] = {}
    try:
        data = case.data()
        job = contender(data)
        time.sleep(PAUSE)
        outcome["amount"], result = best(job)
        if result is not None:
            outcome["answer"] = sample(case.compared(data, np.asarray(job.answer(result), float))).tolist()
    except (ModuleNotFoundError, FileNotFoundError) as error:
        outcome["skipped"] = str(error)
    except Exception as error:  # one broken contender must not cost the rest of a long run
        detail = getattr(error, "stderr", None)
        last_line = (detail.decode() if detail else str(error)).strip().rpartition("\n")[2]
        outcome["failed"] = f"{type(error).__name__}: {last_line[:200]}"
    return outcome


def run(group: str, case: Case, only: str | None, earlier: dict[str, Any]) -> dict[str, Any]:
    """One row of results. Contenders that `only` leaves out keep their earlier outcomes."""
    outcomes, quick = {}, {}
    for name, contender in ({"fastreg": case.fastreg} | case.peers).items():
        if only in (None, "fastreg" if name.startswith(("fastreg", "size of")) else "peers"):
            outcomes[name] = measure(case, contender)
            if case.unit == "s" and outcomes[name].get("amount", 1) < 1:
                quick[name] = contender
        elif name in earlier:
            outcomes[name] = earlier[name]
    for name, contender in [*quick.items()] * (ROUNDS - 1):
        outcomes[name] = min(outcomes[name], measure(case, contender), key=lambda each: each.get("amount", 0))
    settings = {key: getattr(case, key) for key in ("must", "aim", "cost", "unit", "tol")}
    return {"group": group, **settings, "outcomes": outcomes}


def environment() -> dict[str, Any]:
    versions = {package.name: package.version for package in distributions() if package.name in LIBRARIES}
    return {"platform": platform.platform(), "cores": os.cpu_count(), "python": platform.python_version()} | versions


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m asv_bench.compare", description=__doc__)
    parser.add_argument("patterns", nargs="*", help=f"{select.__doc__} Groups: {', '.join(TABLE)}.")
    parser.add_argument("--list", action="store_true", help="name every case and stop")
    parser.add_argument("--only", choices=["fastreg", "peers", "report"], help="take the rest from --json")
    parser.add_argument("--json", type=Path, help="merge the results into this file")
    parser.add_argument("--markdown", type=Path, help="write the tables, less the targets, to this file")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups to this image")
    arguments = parser.parse_args()
    if arguments.only == "report" and not (arguments.json and arguments.json.exists()):
        parser.error("--only report needs an existing --json file")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print(*(f"{group}/{case.name}" for group, cases in TABLE.items() for case in cases), sep="\n")
        return 0
    warnings.simplefilter("ignore")  # some cases are flagged on purpose, and every answer is checked
    file = arguments.json
    stored = json.loads(file.read_text())["rows"] if file and file.exists() else {}
    rows = {}
    for group, case in select(arguments.patterns):
        row = run(group, case, arguments.only, stored.get(case.name, {}).get("outcomes", {}))
        if not row["outcomes"]:
            continue
        rows[case.name] = stored[case.name] = row
        if arguments.only != "report":
            print(*filter(None, report.cells(case.name, row)), sep="  ", file=sys.stderr, flush=True)
            if file:  # after every row, so that an interrupted run keeps what it has
                file.write_text(json.dumps({"environment": environment(), "rows": stored}))
    print(f"\n{report.tables(rows, 'simple')}")
    if arguments.markdown:
        arguments.markdown.write_text(report.tables(rows, "github", targets=False))
    if arguments.chart:
        report.chart(rows, arguments.chart)
    return int(any(report.judge(row).verdict in report.BROKEN for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
