"""The examples in the manual and in the docstrings, and the command line."""

import doctest
import inspect
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlogit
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


PUBLIC_FUNCTIONS = [
    member
    for module in (jaxlogit, jaxlogit.closed_form)
    for name in module.__all__
    if inspect.isfunction(member := getattr(module, name))
]


@pytest.mark.xdist_group("research")
@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS, ids=lambda function: function.__name__)
def test_help_gives_each_argument_the_result_and_an_example_that_runs(function):
    text = inspect.getdoc(function)
    assert re.findall(r"^    \**(\w+): ", text.split("Returns:")[0], re.M) == list(
        inspect.signature(function).parameters
    )
    assert "Returns:" in text
    (example,) = doctest.DocTestFinder().find(function, globs={"jaxlogit": jaxlogit, "jax": jax, "np": np})
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


@pytest.mark.xdist_group("population")
def test_the_main_job(tmp_path, capsys):
    main(["--points", "15", "--out", str(tmp_path / "surfaces.png")])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    gaps = [float(row[2]) for row in rows if len(row) == 4 and row[0] in ("ML", "BY", "WML", "WBY")]
    assert len(gaps) == 4 and max(gaps) < 1e-7
    assert (tmp_path / "surfaces.png").stat().st_size > 10_000
