"""Every function that has NumPy's name can be called as NumPy's is."""

import inspect

import numpy as np
import pytest

import tensorlite as tl

Parameter = inspect.Parameter
NAMESPACES = [(np, tl), (np.lib.stride_tricks, tl.lib.stride_tricks)]
NOT_NUMPYS = {"load", "save"}  # These store models.


def signature_or_none(function):
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def functions():
    for theirs, ours in NAMESPACES:
        for name in sorted({name for name in dir(theirs) if name[0] != "_"} & set(dir(ours)) - NOT_NUMPYS):
            original = getattr(theirs, name)
            if name != "ndarray" and not isinstance(original, np.ufunc) and signature_or_none(original):
                yield pytest.param(original, getattr(ours, name), id=name)


def differences(theirs, ours):
    """Yield each way to call a function with the signature `theirs` that would mean something else with `ours`."""
    kinds = {parameter.kind for parameter in ours.parameters.values()}
    positional = [each for each in ours.parameters.values() if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    for position, wanted in enumerate(theirs.parameters.values()):
        found = ours.parameters.get(wanted.name)
        if wanted.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            continue
        if wanted.name == "max_work":  # NumPy takes None for its default too.
            wanted = wanted.replace(default=None)
        if wanted.kind is not Parameter.KEYWORD_ONLY:
            if position < len(positional):
                found = positional[position]
            elif Parameter.VAR_POSITIONAL in kinds:
                continue
            else:
                yield f"{wanted.name} cannot be given by position"
        is_named = found and found.name == wanted.name and found.kind is not Parameter.POSITIONAL_ONLY
        if wanted.kind is not Parameter.POSITIONAL_ONLY and not is_named:
            if found or Parameter.VAR_KEYWORD not in kinds:
                yield f"{wanted.name} cannot be given by name"
        elif found and wanted.default is not Parameter.empty and not same_default(wanted.default, found.default):
            yield f"{wanted.name} defaults to {found.default!r}, not {wanted.default!r}"


def same_default(theirs, ours):
    if theirs is np._NoValue:
        return ours is not Parameter.empty
    return ours == theirs or (theirs is None and ours is float)


@pytest.mark.parametrize(("theirs", "ours"), list(functions()))
def test_a_function_takes_numpys_arguments(theirs, ours):
    assert not list(differences(inspect.signature(theirs), inspect.signature(ours)))


@pytest.mark.parametrize(
    "ours", [lambda a: 0, lambda a, dim=0: 0, lambda a, axis=1: 0, lambda a, *, axis=0: 0, lambda a, axis=0, /: 0]
)
def test_the_comparison_notices_a_difference(ours):
    assert list(differences(inspect.signature(lambda a, axis=0: 0), inspect.signature(ours)))


def test_a_tensor_has_every_public_attribute_of_an_ndarray():
    assert {name for name in dir(np.ndarray) if not name.startswith("_")} <= set(dir(tl.Tensor))
