"""The examples in the manual and in the docstrings, and the command line."""

import re
from pathlib import Path

import pytest

from jaxlogit.__main__ import main

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    str(page.relative_to(ROOT)): "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M))
}
GROUPS = {
    "research": "research",
    "architecture": "stages",
    "own-estimator": "warm start",
    "populations": "any population",
    "report": "regress",
}


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.xdist_group(GROUPS.get(Path(page).stem, "population"))) for page in EXAMPLES],
)
def test_page(page):
    """A page's examples make their own assertions."""
    exec(compile(EXAMPLES[page], page, "exec"), {"__name__": "example"})


@pytest.mark.xdist_group("population")
def test_the_main_job(tmp_path, capsys):
    main(["--points", "15", "--out", str(tmp_path / "surfaces.png")])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    gaps = [float(row[2]) for row in rows if len(row) == 4 and row[0] in ("ML", "BY", "WML", "WBY")]
    assert len(gaps) == 4 and max(gaps) < 1e-7
    assert (tmp_path / "surfaces.png").stat().st_size > 10_000
