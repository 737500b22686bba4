"""Which rows and columns of the table are wanted. Nothing slow is imported."""

from collections.abc import Collection, Iterable, Mapping

from advgeom.experiments import registry
from advgeom.experiments.registry import ATTACK_NAMES, DETECTOR_NAMES

DETECTORS = registry.ALGORITHM_1 | registry.DETECTORS
USUAL_DETECTORS = ("Algorithm 1", *registry.DETECTORS)


def chosen_attacks(names: Iterable[str] | None) -> list[str]:
    """The registry's names for some attacks. By default, those of Table 1."""
    if names is None:
        return list(registry.TABLE_1)
    return _chosen("attack", names, registry.ATTACKS, ATTACK_NAMES)


def chosen_detectors(names: Iterable[str] | None) -> list[str]:
    """The registry's names for some detectors. By default, Algorithm 1 and its rivals."""
    if names is None:
        return list(USUAL_DETECTORS)
    return _chosen("detector", names, DETECTORS, DETECTOR_NAMES)


def _chosen(
    kind: str, names: Iterable[str], known: Collection[str], spelt_out: Mapping[str, str]
) -> list[str]:
    """A name may be abbreviated or spelt out, in any case."""
    index = {form.lower(): key for key in known for form in (key, spelt_out[key])}
    keys = []
    for name in [names] if isinstance(names, str) else names:
        if str(name).lower() not in index:
            listed = ", ".join(map(repr, known))
            raise ValueError(f"no {kind} is called {name!r}: choose among {listed}")
        keys.append(index[name.lower()])
    if not keys:
        raise ValueError(f"choose at least one {kind}")
    return list(dict.fromkeys(keys))
