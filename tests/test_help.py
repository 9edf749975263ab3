"""What help() shows for each public function, class and method. Their examples run here."""

import doctest
import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import jaxlogit
import jaxlogit.plot
import jaxlogit.sklearn
from jaxlogit.inference.objective import ObjectiveTest
from jaxlogit.inference.wald import WaldTest
from jaxlogit.regression.result import Regression

pytestmark = pytest.mark.xdist_group("research")

MODULES = [
    jaxlogit,
    *(getattr(jaxlogit, name) for name in ["closed_form", "datasets", "extend", "laws", "plot", "sklearn"]),
]


def is_ours(member):
    return (getattr(member, "__module__", None) or "").startswith("jaxlogit")


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def public_things():
    """The functions and classes of the public modules and those that results are made of, then their methods."""
    things = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
    things |= {kind.__name__: kind for kind in (Regression, WaldTest, ObjectiveTest)}
    things = {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}
    for owner, kind in list(things.items()):
        for name in dir(kind) if inspect.isclass(kind) else ():
            member = getattr(kind, name, None)
            if not name.startswith("_") and is_method(member) and is_ours(member):
                things[f"{owner}.{name}"] = member
    return things


THINGS = public_things()


def section(text, title):
    """The names that one section of a docstring in Google's style lists."""
    body = re.search(rf"^{title}:\n((?:    .*\n?|\n)*)", text, re.M)
    return re.findall(r"^    \**(\w+): ", body[1], re.M) if body else []


@pytest.mark.parametrize("name", THINGS)
def test_the_arguments_and_the_result_are_described(name):
    thing, text = THINGS[name], inspect.getdoc(THINGS[name])
    assert text.split("\n\n")[0].endswith(".")
    if inspect.isclass(thing):
        properties = [getattr(thing, own, None) for own in dir(thing) if not own.startswith("_")]
        assert all(own.__doc__ for own in properties if isinstance(own, property))
        if not section(text, "Args"):
            assert section(text, "Attributes") or issubclass(thing, Exception)
            return
    else:
        assert "Returns:" in text
    assert section(text, "Args") == [own for own in inspect.signature(thing).parameters if own != "self"]


@pytest.mark.parametrize("name", THINGS)
def test_the_example_prints_what_it_shows(name):
    names = {"jaxlogit": jaxlogit, "jax": jax, "jnp": jnp, "np": np, "pd": pd, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(THINGS[name]), names, name, None, None)
    assert any(step.want for step in example.examples)
    try:
        assert not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example).failed
    finally:
        pyplot.close("all")
