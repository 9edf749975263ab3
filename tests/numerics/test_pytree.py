"""Tests that records are frozen pytrees, and that their tuning constants are checked against their ranges."""

import copy
import dataclasses
import pydoc

import jax
import numpy as np
import pytest

import jaxlogit
import jaxlogit as jl
from jaxlogit import FitError
from jaxlogit.numerics.pytree import Record, checked_constants, repr_as_call, same_shapes, static, tuning


class Knob(Record):
    share: float = tuning(0, 1, ends="(]")
    ridge: float | None = tuning(0, ends="[)", vector=True, default=None)
    name: str = static(default="knob")


class Panel(Record):
    knobs: tuple[Knob, ...]


def test_only_static_fields_are_part_of_the_structure():
    assert jax.tree.leaves(Knob(0.5, 2.0)) == [0.5, 2.0]
    assert jax.tree.structure(Knob(0.5)) == jax.tree.structure(Knob(0.7))
    assert jax.tree.structure(Knob(0.5)) != jax.tree.structure(Knob(0.5, name="other"))


def test_a_gradient_is_a_record_that_need_not_be_in_range():
    assert jax.grad(lambda knob: -3 * knob.share)(Knob(0.5)).share == -3


def test_a_record_is_changed_only_by_copying():
    knob = Knob(0.5)
    with pytest.raises(dataclasses.FrozenInstanceError):
        knob.share = 0.7
    assert (copy.replace(knob, share=0.7).share, knob.share) == (0.7, 0.5)
    with pytest.raises(TypeError, match="no field 'shar'"):
        knob.replace(shar=0.7)


@pytest.mark.parametrize("share", [0, 1.1, np.nan, "half"])
def test_a_constant_out_of_range_is_refused(share):
    with pytest.raises(FitError, match=r"share must be a number in \(0, 1\]"):
        Knob(share)


def test_the_callers_array_is_copied():
    ridge = np.zeros(2)
    knob = Knob(1, ridge)
    ridge += 1
    assert knob.ridge.tolist() == [0, 0]


def test_a_traced_constant_out_of_range_gets_a_harmless_stand_in():
    panel, valid = jax.vmap(lambda share: checked_constants(Panel((Knob(1.0), Knob(share)))))(np.array([0.25, 7]))
    assert valid.tolist() == [True, False]
    assert panel.knobs[1].share.tolist() == [0.25, 0.5]


def test_a_record_prints_as_its_call_until_it_is_changed():
    @repr_as_call
    def half(**options):
        return Knob(0.5, **options)

    assert repr(half(ridge=2)) == "half(ridge=2)"
    assert repr(half().replace(share=1)) == "Knob(share=1, ridge=None, name='knob')"


def test_same_shapes():
    assert same_shapes({"a": 0.0, "b": np.ones(2)}, {"a": np.float32(1), "b": np.zeros(2)})
    assert not same_shapes({"a": np.ones(2)}, {"a": np.ones(3)})
    assert not same_shapes({"a": 0.0}, [0.0])


def test_help_shows_only_the_public_attributes():
    def shown(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    methods = {"canonical", "params", "delta", "error_rate", "sample"}
    assert shown(jaxlogit.NormalModel) == methods
    assert shown(jaxlogit.NormalModel.canonical()) == methods | {"mu0", "mu1", "sigma", "prior1"}
    assert "nodes" not in pydoc.render_doc(jaxlogit.NormalModel)


def test_the_leaves_of_a_record_have_names():
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(jl.NormalModel.canonical())]
    assert paths == [".mu0", ".mu1", ".sigma", ".prior1"]
