"""Spoil one argument of a valid call at a time, and expect a ValueError that names it."""

import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest
import torch
from scipy import sparse

from advgeom import Pencil, theory
from advgeom.experiments import smoothing
from advgeom.theory.margins import ReadoutClass
from advgeom.theory.separation import Envelope
from advgeom.tools.detect import conformal

I2, PAIR, SWAP = np.eye(2), np.array([0.25, 0.75]), 1 - np.eye(2)
INSTANCES = {Pencil: Pencil(I2, I2), ReadoutClass: ReadoutClass(1, 1, 0.5)}


def named(names, value):
    return dict.fromkeys(names.split(), value)


# A valid value for each argument name, and the functions in which a name means something else.
VALID = {
    **named("J_M J_P S W candidates", I2),
    **named("C1 C2", SWAP),
    **named(
        "Z calibration distances gradient indices margins norms scores semantic spatial traces",
        PAIR,
    ),
    **named("radii radii_P radii_Z signed_radii w x z", PAIR),
    **named("B0 C0 Lambda R density epsilon eta farthest gap level median nu penalty", 1.0),
    **named("radius radius_P radius_Z rho ridge shift sigma spacing threshold upper", 1.0),
    **named("b beta cover delta estimate false_alarm kappa lower miss score theta", 0.1),
    **named("K d fat k m max_iter n q seed shape v", 2),
    **named("bit label outer successes", 1),
    "attacked": Envelope(2, 3),
    "bound": lambda n: 1 / n,
    "clean": Envelope(0, 1),
    "form": "proved",
    "init": I2 / 2,
    "key": np.array([0, 1]),
    "p": 2.0,
    "pencil": INSTANCES[Pencil],
    "printed": True,
    "rival": "closest",
    "roots": np.ones((2, 2, 1)),
    "route": "paper",
    "units": "paper",
    "votes": np.array([0, 2]),
    "y": np.array([-1, 1]),
}
EXCEPT = {
    **named("adjusted_margin fit_readout", {"z": I2}),
    **named("attackability dkw_band quantile_overlay", {"eta": PAIR}),
    **named("multiclass_margin union_budget Pencil.multiclass_budget", {"b": PAIR}),
    "ReadoutClass": {"W": 1.0},
    "bracket": {"n": np.array([4, 5])},
    "drift": {"level": 0.5, "low": 1, "total": 2},
    "entropic_gw": {"p": PAIR, "q": PAIR},
    "upper_envelope": {"calibrations": I2},
}
ANY_SHAPE, SIGNED = {"eta", "n", "spatial", "x"}, {"b", "estimate", "score"}
LENGTHS = {"Z", "distances", "eta", "indices", "norms", "semantic", "spatial", "traces"}
LENGTHS |= {"C1", "C2", "radii", "radii_P", "radii_Z"}


def public_functions():
    """The theory's functions, and the formulas behind our own detectors."""
    yield from (smoothing.certified_distance, smoothing.radius_bound)
    names = [info.name for info in pkgutil.iter_modules(theory.__path__, "advgeom.theory.")]
    for module in (*map(import_module, names), conformal):
        for name, value in vars(module).items():
            is_public = not name.startswith("_")
            if is_public and getattr(value, "__module__", None) == module.__name__:
                if name != "GWResult":  # only ever returned
                    yield value
                for name, method in inspect.getmembers(INSTANCES.get(value), inspect.ismethod):
                    if not name.startswith("_"):
                        yield method


def valid_call(function):
    values = VALID | EXCEPT.get(function.__qualname__, {})
    return {name: values[name] for name in inspect.signature(function).parameters}


def spoiled(name, value):
    if isinstance(value, np.ndarray):
        yield from (np.where(value == value.max(), np.nan, value), value[:0], [[1], [1, 0]], "text")
        if name not in ANY_SHAPE:
            yield value[None, None]
        if name in LENGTHS:
            yield -value
    elif isinstance(value, str):
        yield "other"
    elif type(value) in (int, float):
        yield from (np.nan, -np.inf, 10**400, PAIR, "text")
        if name not in SIGNED:
            yield -value
        if type(value) is int:
            yield 1.5
        if name in ("delta", "miss", "theta"):
            yield from (0, 1)


FUNCTIONS = {function.__qualname__: function for function in public_functions()}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_bad_argument_is_named(function):
    call = valid_call(function)
    function(**call)
    for name, value in call.items():
        for bad in spoiled(name, value):
            with pytest.raises(ValueError, match=rf"^{name}\b"):
                function(**call | {name: bad})
                pytest.fail(f"{name}={bad!r} was accepted")


@pytest.mark.parametrize(
    ("function", "name", "bad"),
    [
        ("absorbing_interval", "key", [0, 1, 1]),
        ("adjusted_margin", "roots", np.ones((2, 3, 1))),
        ("adjusted_margin", "w", np.ones(3)),
        ("adjusted_margin", "y", [0, 1]),
        ("bracket", "n", [4.5]),
        ("collision_probability", "bit", 2),
        ("cover_probability", "cover", 1.0),
        ("cover_probability", "kappa", 0.4),
        ("covering_radius", "candidates", np.ones((2, 3))),
        ("Envelope", "upper", 0.05),
        ("exact_gw", "C1", 1 - np.eye(9)),
        ("exact_gw", "C1", [[0, 1], [2, 0]]),
        ("exact_gw", "C2", 1 - np.eye(3)),
        ("exact_gw", "C2", np.ones((2, 2))),
        ("feature_lift", "S", np.eye(3)),
        ("feature_lift", "S", [[1, 1], [0, 1]]),
        ("finite_displacement", "distances", np.ones(3)),
        ("fit_readout", "penalty", 0),
        ("fit_readout", "y", [1, 1]),
        ("gap_envelope", "k", 400),
        ("gw_envelope", "radii_P", np.ones(3)),
        ("gw_envelope", "radii_Z", [1]),
        ("is_attacked", "clean", Envelope(0, 2)),
        ("least_calibration", "false_alarm", 1e-320),
        ("linear_displacement", "gradient", np.ones(3)),
        ("multiclass_margin", "label", 2),
        ("multiclass_margin", "W", [[1, 0]]),
        ("nonlinear_budget", "gradient", np.ones(3)),
        ("nonlinear_budget", "gradient", np.zeros(3)),
        ("prime_quantize", "x", np.uint8([])),
        ("product_distance", "p", 0.5),
        ("product_distance", "semantic", np.ones(3)),
        ("quantile_overlay", "beta", 1.5),
        ("quantile_overlay", "indices", np.ones(3)),
        ("radius_bound", "votes", [-1]),
        ("radius_bound", "votes", [0.5]),
        ("radius_bound", "votes", [3]),
        ("rate_upper_bound", "successes", 3),
        ("ReadoutClass.rademacher_bound", "traces", np.ones(3)),
        ("samples_needed", "bound", lambda n: 2),
        ("scale", "x", np.uint8([])),
        ("separation_gap", "outer", 2),
        ("separation_gap", "radii", [1]),
        ("union_budget", "b", np.ones(3)),
        ("union_budget", "W", np.ones((2, 3))),
        ("union_budget", "z", np.ones(3)),
    ],
)
def test_an_argument_that_does_not_fit_is_named(function, name, bad):
    with pytest.raises(ValueError, match=rf"^{name}\b"):
        FUNCTIONS[function](**valid_call(FUNCTIONS[function]) | {name: bad})


def as_tensor(value):
    """A float or an array, as torch's autograd hands it out."""
    if isinstance(value, float | np.ndarray):
        array = np.asarray(value)
        return torch.tensor(array, requires_grad=array.dtype.kind == "f")
    return value


@pytest.fixture
def every_warning():
    """Torch warns only once that a tensor with a gradient was taken for a number."""
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_tensors_give_what_arrays_give(function, every_warning):
    call = valid_call(function)
    expected = function(**call)
    found = function(**{name: as_tensor(value) for name, value in call.items()})
    assert type(found) is type(expected)
    assert repr(getattr(found, "__dict__", found)) == repr(getattr(expected, "__dict__", expected))


def test_rows_may_be_tensors_of_any_precision():
    rows = [as_tensor(row).bfloat16() for row in np.diag([2.0, 3.0])]
    assert Pencil(rows, I2).lambda_star == pytest.approx(9)
    with pytest.raises(ValueError, match=r"^x is bfloat16"):
        FUNCTIONS["scale"](rows[0] / 4, 2)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array])
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_sparse_matrix_is_refused_with_the_remedy(function, kind):
    call = valid_call(function)
    for name, value in call.items():
        if isinstance(value, np.ndarray) and value.ndim <= 2:
            with pytest.raises(ValueError, match=rf"^{name} is sparse: pass {name}\.toarray\(\)"):
                function(**call | {name: kind(value)})
