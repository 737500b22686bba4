"""Every recipe, data set, attack and detector, by name. To add one, write a function and a line.

A line names its function as "module:function", so that reading this file imports nothing slow.
"""

import inspect
import pkgutil
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

from advgeom.defaults import TARGET

SCALES = ("quick", "development", "paper")

_ATTACKS = "advgeom.vision.attacks"
_PAPER1 = "advgeom.experiments.paper1"
_PAPER2 = "advgeom.experiments.paper2"
_TOLERANCE = "advgeom.experiments.tolerance"


class Entry:
    """An entry is a function, or its "module:name", with settings that may be entries too."""

    def __init__(self, function: str | Callable[..., Any], **settings: Any) -> None:
        self.function = function
        self.settings = settings

    def bind(self, **inputs: Any) -> Callable[..., Any]:
        """Give the function its settings, and those ``inputs`` that it has a parameter for.

        So its key in the store covers what it uses, and nothing else.
        """
        function = self.function
        if isinstance(function, str):
            function = pkgutil.resolve_name(function)
        assert callable(function)
        parameters = inspect.signature(function).parameters
        arguments = {name: value for name, value in inputs.items() if name in parameters}
        for name, value in self.settings.items():
            arguments[name] = value.bind() if isinstance(value, Entry) else value
        return partial(function, **arguments)


class Recipe(NamedTuple):
    """A recipe is an experiment that writes a record."""

    run: Entry
    """Returns a ``Record``. It may ask for ``scale``, ``device``, ``store`` and its options."""
    options: tuple[str, ...] = ()
    """Which of "target" and "paraphrases" a user may give."""
    scales: tuple[str, ...] = ("quick", "paper")


class DataSet(NamedTuple):
    """A data set has labelled images. Each is also a recipe of paper 2's experiments."""

    load: Entry
    """This function maps "train" or "test" to ``Images``."""
    classifier: Entry
    """This maps training images to a ``Classifier``, and may ask for ``device`` and ``store``."""
    extended: bool = False
    """Whether its recipe includes the transfer tests, the grid searches and the controls."""
    test_file_suffices: bool = False
    """Whether the test images are divided four to one where the training images are missing."""


def _resnet(**settings: Any) -> Entry:
    return Entry(f"{_PAPER2}.stages:resnet", **settings)


DATA_SETS = {
    "cifar10": DataSet(
        Entry("advgeom.data:load_cifar10"),
        _resnet(size=64, epochs=10, shift=4, mirror=True),
        extended=True,
    ),
    "fashion-mnist": DataSet(
        Entry("advgeom.data:load_fashion_mnist"), _resnet(size=28, epochs=4, shift=1, mirror=True)
    ),
    "kmnist": DataSet(
        Entry("advgeom.data:load_kmnist"),
        _resnet(size=28, epochs=10, shift=2, mirror=False),
        test_file_suffices=True,
    ),
}


def _on_papers_loss(name: str, **settings: Any) -> Entry:
    return Entry(f"{_ATTACKS}.{name}", loss="cross-entropy", **settings)


def _corruption(name: str) -> Entry:
    return Entry(f"{_ATTACKS}.corruptions:corrupt", change=Entry(f"{_ATTACKS}.corruptions:{name}"))


# An attack maps a model, images and labels to ``Attacked``. It may ask for ``spare`` images to
# learn on. These are Table 5's, under the paper's abbreviations: a number is a budget in 255ths,
# and a fraction is a patch's share of the side. The paper gives no weight for C_cross or C_ms.
ATTACKS = {
    "AA4": _on_papers_loss("libraries:autoattack", epsilon=4 / 255),
    "AA8": _on_papers_loss("libraries:autoattack", epsilon=8 / 255),
    "PGD4": _on_papers_loss("gradient:pgd", epsilon=4 / 255),
    "PGD8": _on_papers_loss("gradient:pgd", epsilon=8 / 255),
    "SQ4": Entry(f"{_ATTACKS}.libraries:square", epsilon=4 / 255),
    "SQ8": Entry(f"{_ATTACKS}.libraries:square", epsilon=8 / 255),
    "AP4": _on_papers_loss("libraries:apgd", epsilon=4 / 255),
    "AP8": _on_papers_loss("libraries:apgd", epsilon=8 / 255),
    "FG4": _on_papers_loss("gradient:fgsm", epsilon=4 / 255),
    "FG8": _on_papers_loss("gradient:fgsm", epsilon=8 / 255),
    "UP4": _on_papers_loss("universal:universal", epsilon=4 / 255),
    "UP8": _on_papers_loss("universal:universal", epsilon=8 / 255),
    "UP12": _on_papers_loss("universal:universal", epsilon=12 / 255),
    "CW": Entry(f"{_ATTACKS}.libraries:carlini_wagner", tempered=False),
    "PT1/4": Entry(f"{_PAPER2}.attacks:patch", share=1 / 4),
    "PT1/2": Entry(f"{_PAPER2}.attacks:patch", share=1 / 2),
    "SA": Entry(f"{_ATTACKS}.libraries:spatial"),
    "FA": _corruption("frequency"),
    "GB": _corruption("blur"),
    "PF": _corruption("pixel_flip"),
    "SR": _corruption("rotation"),
    "noise": _corruption("harmless_noise"),
    "C_cross 0.01": _on_papers_loss("adaptive:consistent", weight=0.01),
    "C_cross 0.1": _on_papers_loss("adaptive:consistent", weight=0.1),
    "C_cross 1": _on_papers_loss("adaptive:consistent", weight=1),
    "C_ms 0.01": _on_papers_loss("adaptive:consistent", weight=0.01, multi_scale=True),
    "C_ms 0.1": _on_papers_loss("adaptive:consistent", weight=0.1, multi_scale=True),
    "C_ms 1": _on_papers_loss("adaptive:consistent", weight=1, multi_scale=True),
}
TABLE_1 = (  # at the budgets that we infer from Table 14
    "AA4", "CW", "PT1/2", "PGD8", "SA", "SQ8", "UP4", "AP4", "FG4", "FA", "GB", "PF", "SR",
)  # fmt: skip
VALIDATED_ATTACKS = TABLE_1[1:]  # AutoAttack is costly, and most of its successes are APGD's
QUICK_ATTACKS = ("PGD8", "FG4", "GB", "noise", "C_cross 1")
COSTLY_ATTACKS = ("AA4", "AA8", "CW", "SQ4", "SQ8")  # these get fewer grey images
ZERO_SHOT_ATTACKS = {  # these may ask for a ``seed``
    "PGD": _on_papers_loss("gradient:pgd", epsilon=8 / 255, steps=10),
    "APGD": _on_papers_loss("libraries:apgd", epsilon=8 / 255, steps=10),
    "FG": _on_papers_loss("gradient:fgsm", epsilon=8 / 255),
    "noise": _corruption("harmless_noise"),
}

# A detector returns a ``Detector``. It may ask for any of ``paper2.detectors.inputs``.
ALGORITHM_1 = {  # with Table 2b's two halves of it, and the same without its quantizer
    name: Entry(f"{_PAPER2}.detectors:algorithm_1", name=name)
    for name in ("Algorithm 1", "local only", "global only", "no quantizer")
}
DETECTORS = {  # which Algorithm 1 and our detector are compared with. The first four: appendix I
    "MD": Entry(f"{_PAPER2}.detectors:mahalanobis", false_alarms=0.15),
    "FS": Entry(f"{_PAPER2}.detectors:squeezing", false_alarms=0.2),
    "MAD": Entry(f"{_PAPER2}.detectors:meta_detector"),
    "MN": Entry(f"{_PAPER2}.detectors:magnet", false_alarms=0.15),
    "MD by layers": Entry(f"{_PAPER2}.detectors:mahalanobis_by_layers"),
}
ZERO_SHOT_DETECTORS = {  # ``paper2.zero_shot`` offers their inputs
    "true label (an oracle)": Entry(f"{_PAPER2}.detectors:oracle"),
    "MD": Entry(f"{_PAPER2}.detectors:mahalanobis_of_embeddings"),
    "top logit": Entry(f"{_PAPER2}.detectors:top_logit"),
}

# Tables and figures spell out the attacks and the detectors like this.
ATTACK_NAMES = {
    "AA4": "AutoAttack (4/255)",
    "AA8": "AutoAttack (8/255)",
    "PGD4": "PGD (4/255)",
    "PGD8": "PGD (8/255)",
    "SQ4": "Square (4/255)",
    "SQ8": "Square (8/255)",
    "AP4": "Auto-PGD (4/255)",
    "AP8": "Auto-PGD (8/255)",
    "FG4": "FGSM (4/255)",
    "FG8": "FGSM (8/255)",
    "UP4": "universal (4/255)",
    "UP8": "universal (8/255)",
    "UP12": "universal (12/255)",
    "CW": "Carlini-Wagner",
    "PT1/4": "patch (1/4 of the side)",
    "PT1/2": "patch (1/2 of the side)",
    "SA": "spatial",
    "FA": "frequency",
    "GB": "blur",
    "PF": "pixel flip",
    "SR": "rotation",
    "noise": "random noise (8/255)",
    "C_cross 0.01": "adaptive cross-space (weight 0.01)",
    "C_cross 0.1": "adaptive cross-space (weight 0.1)",
    "C_cross 1": "adaptive cross-space (weight 1)",
    "C_ms 0.01": "adaptive multi-scale (weight 0.01)",
    "C_ms 0.1": "adaptive multi-scale (weight 0.1)",
    "C_ms 1": "adaptive multi-scale (weight 1)",
    # In the zero-shot test:
    "PGD": "PGD (8/255, 10 steps)",
    "APGD": "Auto-PGD (8/255, 10 steps)",
    "FG": "FGSM (8/255)",
}
DETECTOR_NAMES = {
    "Algorithm 1": "Algorithm 1",
    "local only": "Algorithm 1, local only",
    "global only": "Algorithm 1, global only",
    "no quantizer": "Algorithm 1, no quantizer",
    "MD": "Mahalanobis",
    "FS": "Feature Squeezing",
    "MAD": "MetaAdvDet",
    "MN": "MagNet",
    "MD by layers": "Mahalanobis by layers",
    # In the zero-shot test:
    "true label (an oracle)": "true label (an oracle)",
    "top logit": "top logit",
}


def _on_sentences(name: str) -> Recipe:
    run = Entry(f"{_PAPER1}.study:run", measure=Entry(f"{_PAPER1}.recipes:{name}"))
    return Recipe(run, ("target", "paraphrases"), SCALES)


def _on_the_corpus(name: str, **fixed: str) -> Recipe:
    measure = Entry(f"{_PAPER1}.recipes:{name}")
    run = Entry(f"{_PAPER1}.study:run", measure=measure, corpus=True, **fixed)
    return Recipe(run, () if fixed else ("target",), SCALES)


PAPER1_RECIPES = {
    "soft-tokens": _on_sentences("soft_tokens"),
    "linearisation": _on_sentences("linearisation"),
    "clouds": _on_sentences("clouds"),
}
OTHER_RECIPES = {
    "corpus-clouds": _on_the_corpus("corpus_clouds"),
    "corpus-clouds-sst2": _on_the_corpus("corpus_clouds", target=TARGET),
    "corpus-soft-tokens": _on_the_corpus("corpus_soft_tokens"),
    "corpus-soft-tokens-sst2": _on_the_corpus("corpus_soft_tokens", target=TARGET),
    "convergence": _on_the_corpus("convergence"),
    "witnesses": Recipe(Entry("advgeom.experiments.witnesses:witnesses"), scales=SCALES),
    "caltech101": Recipe(Entry(f"{_PAPER2}.zero_shot:zero_shot"), ("target",)),
    "search-cifar10": Recipe(Entry(f"{_PAPER2}.recipes:search", data_set="cifar10")),
    "later-cifar10": Recipe(Entry(f"{_PAPER2}.recipes:later_version", data_set="cifar10")),
    "smoothing": Recipe(Entry("advgeom.experiments.smoothing:smoothing")),
    "tolerance-photos": Recipe(Entry(f"{_TOLERANCE}:on_photos")),
    "tolerance-cifar10": Recipe(Entry(f"{_TOLERANCE}:on_small_images", data_set="cifar10")),
    "tolerance-fashion-mnist": Recipe(  # the two that it leaves out take long to fail there
        Entry(f"{_TOLERANCE}:on_small_images", data_set="fashion-mnist", without=("AA4", "SQ8"))
    ),
}


def recipes() -> dict[str, Recipe]:
    """List paper 1's recipes, then one for each data set, then the rest."""
    detection = {
        name: Recipe(Entry(f"{_PAPER2}.recipes:detection", data_set=name)) for name in DATA_SETS
    }
    return PAPER1_RECIPES | detection | OTHER_RECIPES


def recipe(name: str, scale: str, options: Collection[str] = ()) -> Recipe:
    """Return the recipe of this name, if it has this scale and takes these options."""
    known = recipes()
    if name not in known:
        raise ValueError(f"name must be one of {', '.join(map(repr, known))}, not {name!r}")
    found = known[name]
    if scale not in found.scales:
        allowed = ", ".join(map(repr, found.scales))
        raise ValueError(f"scale must be one of {allowed} for {name}, not {scale!r}")
    for option in options:
        if option not in found.options:
            raise ValueError(f"{name} takes no {option}")
    return found


RECIPES = tuple(recipes())
"""The name of every recipe."""
