"""The Python blocks of the README and of every page under docs/ run as written.

A block fenced as ``text printed`` must be part of what its page prints. With FASTREG_REDRAW=1, the figures
that pages draw replace those in docs/figures.
"""

import os
import re
import shutil
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PRINTED = re.compile(r"^```text printed\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture
def scratch_root(tmp_path, monkeypatch):
    """Work in a folder that looks like the repository's root, so that the real one gains no files."""
    shutil.copytree(ROOT / "tests" / "data", tmp_path / "tests" / "data")
    (tmp_path / "docs" / "figures").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    pyplot.close("all")
    if os.environ.get("FASTREG_REDRAW"):
        shutil.copytree(tmp_path / "docs" / "figures", ROOT / "docs" / "figures", dirs_exist_ok=True)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_blocks_run_in_order_and_draw_the_figures_shown(page, scratch_root, capsys):
    text, namespace = page.read_text("utf-8"), {"__name__": "page"}
    for block in BLOCK.finditer(text):
        # The blank lines give a traceback the page's own line numbers.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), namespace)
    printed = capsys.readouterr().out
    for shown in PRINTED.findall(text):
        assert shown in printed
    for figure in re.findall(r"\]\((figures/[^)]+)\)", text):
        assert Path("docs", figure).is_file(), f"the page's code does not draw {figure}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
