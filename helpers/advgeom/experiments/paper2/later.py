"""The later version's Tables 17 to 19 and 30 and its Figure 10: their settings and numbers."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from advgeom._checks import Floats
from advgeom.experiments.paper2.analysis import HIGH, TABLES, Outcomes, set_up
from advgeom.experiments.published import Published, Score
from advgeom.experiments.records import Record, load_record
from advgeom.experiments.statistics import estimate

MIX = "mix"
MIXED = ("PGD4", "FG4", "AP4")  # Table 17's, at the budget that its Table 5 marks as the default
SEEDS = (1, 3, 5, 21, 42)  # Table 17's, which here draw the key
LEVELS: Final = ("primes", "uniform", "logarithmic", "Fibonacci")
SWEPT_K = (3, 4, 5, 6, 7, 8)  # Figure 10's
SIZED = "AA4"  # Table 18 names no attack, but its first value is AutoAttack's in Table 1
NOISES = {1: 0.04, 2: 0.06, 3: 0.08, 4: 0.09, 5: 0.10}
"""The standard deviation of Gaussian noise at each severity of CIFAR-10-C."""
KNOWN_SHARES = (0, 25, 50, 75, 100)  # of the key, in per cent
PENALTIES = (0.1, 0.01)  # the weights of C_cross. The scorecard takes the first, as for Table 2a

# All are in per cent here. That version prints some as fractions, to the same precision.
TABLE_17 = {"primes": "94", "Fibonacci": "61", "logarithmic": "62", "uniform": "62"}
FIGURE_10 = "95.5"  # its text gives no more than a range for every k, of 95.4 to 95.7
TABLE_18 = {
    "k_local = 8": "97.90",
    "k_local = 10": "86.15",
    "k_local = 12": "92.57",
    "k_local = 15": "93.24",
    "k_global = 3": "97.90",
    "k_global = 5": "95.60",
    "k_global = 7": "83.45",
    "k_global = 10": "85.35",
}
TABLE_19 = {"accuracy": "96.43", "AUROC": "99", "precision": "97", "TPR": "96", "F1": "96"}
TABLE_30 = dict(zip(KNOWN_SHARES, ("86.7", "81.23", "76.22", "65.31", "55.17"), strict=True))


def noise(severity: int) -> str:
    """Name the set with Gaussian noise of this severity."""
    return f"noise {severity}"


def key_attack(penalty: float, share: int) -> str:
    """Name C_cross by an attacker who knows this share of the key."""
    return f"C_cross {penalty}, {share}% known"


def over_keys(mix: Outcomes, levels: str) -> Floats:
    """Return a quantizer's mean accuracy over the five keys, on the sample and each resample."""
    return np.mean([mix.draws(f"{levels}, key {seed}") for seed in SEEDS], axis=0)


def against_noise(record: Record) -> list[Outcomes]:
    """Return the mixed attacks' trial at each severity, with noisy images as its clean ones."""
    trials = []
    for severity in NOISES:
        trial = Outcomes(record, MIX)
        trial.clean = Outcomes(record, noise(severity), seen=MIX).attacked
        trials.append(trial)
    return trials


def scores() -> Iterator[Score]:
    """Yield the later version's rows of the scorecard."""
    record = load_record("later-cifar10", [*TABLES, "controls"])
    n = len(record["images"])

    def row(place: str, what: str, printed: str, draws: Floats, metric: str = "accuracy") -> Score:
        supports = HIGH if float(printed) >= HIGH[0] else None
        name = f"cifar10, {what}, Algorithm 1: {metric}"
        number = Published(f"{place} (later version)", name, printed, supports)
        return Score(2, number, estimate(draws), n, set_up(record))

    mix = Outcomes(record, MIX)
    for levels, printed in TABLE_17.items():
        yield row("Table 17", levels, printed, over_keys(mix, levels))
    for k in SWEPT_K:
        yield row("Figure 10", f"k = {k}", FIGURE_10, mix.draws(f"primes, k = {k}"))
    sized = Outcomes(record, SIZED)
    for setting, printed in TABLE_18.items():
        yield row("Table 18", setting, printed, sized.draws(setting))
    noisy = against_noise(record)
    for metric, printed in TABLE_19.items():
        draws = np.mean([trial.draws("Algorithm 1", metric) for trial in noisy], axis=0)
        yield row("Table 19", "Gaussian noise", printed, draws, metric)
    for share, printed in TABLE_30.items():
        trial = Outcomes(record, key_attack(PENALTIES[0], share))
        yield row("Table 30", f"{share}% of the key known", printed, trial.draws("Algorithm 1"))
