"""The examples in the manual, and the command line."""

import re
from pathlib import Path

import pytest

from jaxlogit.__main__ import main

ROOT = Path(__file__).parents[1]
# An example is a `python` block. What it prints is in a `text` block that follows with only blank lines between.
EXAMPLE = re.compile(r"^```python\n(?P<code>.*?)^```$(?:\s*^```text\n(?P<output>.*?)^```$)?", re.S | re.M)
PAGES = [
    str(page.relative_to(ROOT))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if EXAMPLE.search(page.read_text(encoding="utf-8"))
]
# Each page runs in the same worker as the tests that compile the same programs.
GROUPS = {
    "influence": "research",
    "research": "research",
    "architecture": "stages",
    "own-estimator": "warm start",
    "populations": "any population",
    "report": "regress",
    "classes": "class populations",
    "probe": "classes",
    "lasso": "lasso",
    "sparse": "robust lasso",
}


def without_trailing_spaces(text):
    return [line.rstrip() for line in text.splitlines()]


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.xdist_group(GROUPS.get(Path(page).stem, "population"))) for page in PAGES],
)
def test_page(page, capsys):
    """A page's examples run in order in one namespace, and each prints exactly what the page shows, or nothing."""
    text = (ROOT / page).read_text(encoding="utf-8")
    namespace = {"__name__": "example"}
    for example in EXAMPLE.finditer(text):
        lines_before = text.count("\n", 0, example.start("code"))
        code = "\n" * lines_before + example["code"]  # So that a traceback gives the line in the page.
        exec(compile(code, page, "exec"), namespace)
        printed = without_trailing_spaces(capsys.readouterr().out)
        shown = without_trailing_spaces(example["output"] or "")
        assert printed == shown, f"The example at {page}:{lines_before} prints something else."


@pytest.mark.xdist_group("population")
def test_the_main_job(tmp_path, capsys):
    main(["--points", "15", "--out", str(tmp_path / "surfaces.png")])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    gaps = [float(row[2]) for row in rows if len(row) == 4 and row[0] in ("ML", "BY", "WML", "WBY")]
    assert len(gaps) == 4 and max(gaps) < 1e-7
    assert (tmp_path / "surfaces.png").stat().st_size > 10_000
