"""What a claim is, and the few words in which its check is written."""

import inspect
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from advgeom import _checks

Rng = np.random.Generator
Check = Callable[[Rng], str]
Verdict = Literal["holds", "conditional", "vacuous", "false"]
Weight = Literal["central", "gap", "slip"]  # the weightiest first
KINDS = {
    "thm": "Theorem",
    "lem": "Lemma",
    "prop": "Proposition",
    "cor": "Corollary",
    "rem": "Remark",
    "def": "Definition",
    "asm": "Assumption",
    "ex": "Example",
    "eq": "Equation",
    "app": "Appendix",
}
STANDARD_ERRORS = 4  # chance alone takes a share this far on one side in about 1 run of 30,000


class CheckFailed(Exception):
    """A check measured something that its claim's verdict rules out."""


@dataclass(frozen=True)
class Outcome:
    """The result of running a check."""

    passed: bool
    evidence: str
    """What was measured, or why the check failed."""


@dataclass(frozen=True)
class Cause:
    """One reason, shared by all the claims that fail for it."""

    name: str
    weight: Weight
    """A "slip" needs only a local correction, and leaves the argument whole. A "gap" is a step that
    the argument needs and does not supply. A "central" cause undermines the paper's thesis."""
    explanation: str


@dataclass(frozen=True)
class Revision:
    """What the later version of paper 2 does about a claim that does not simply hold."""

    status: Literal["repaired", "dropped", "partly repaired", "not repaired"]
    comment: str
    check: Check | None = field(default=None, repr=False)
    """The check of the new form, if the statement changed."""


@dataclass(frozen=True)
class Claim:
    """A statement of one paper, our verdict on it, and the check behind that verdict.

    A false claim's check passes when its counterexample stands and its repair holds.
    """

    paper: int
    group: str
    """The name that ``report`` takes for the claim's chapter, such as "paper1.flips"."""
    id: str
    title: str
    verdict: Verdict
    statement: str
    """What the paper says, in our words."""
    comment: str
    """The missing condition, the repair, or another reservation. May be empty."""
    check: Check = field(repr=False)
    cause: Cause | None = None
    """Why it does not simply hold."""
    later: Revision | None = None

    @property
    def weight(self) -> Weight | None:
        """How much its cause matters."""
        return self.cause.weight if self.cause else None

    @property
    def label(self) -> str:
        """The claim's anchor in the book."""
        return re.sub(r"[^a-z0-9]+", "-", f"p{self.paper}-{self.id}".lower())

    def row(self) -> dict[str, object]:
        """Return the claim as plain values, as ``advgeom verify --json`` prints it."""
        return {
            "paper": self.paper,
            "id": self.id,
            "title": self.title,
            "verdict": self.verdict,
            "statement": self.statement,
            "comment": self.comment,
            "cause": self.cause.name if self.cause else None,
            "weight": self.weight,
            "later_version": self.later.status if self.later else None,
        }

    def run(self, seed: int = 0) -> Outcome:
        """Run the check, and that of any later form. Each claim has its own random numbers."""
        entropy = [_checks.integer("seed", seed, 0), zlib.crc32(self.label.encode())]
        rng = np.random.default_rng(entropy)
        try:
            evidence = self.check(rng)
            if self.later and self.later.check:
                evidence += f" Later version: {self.later.check(rng)}"
            return Outcome(True, evidence)
        except CheckFailed as failure:
            return Outcome(False, str(failure))
        except Exception as error:  # one broken check must not hide the others' results
            return Outcome(False, f"crashed with {error!r}")


class Group:
    """The claims that one chapter of the book discusses, in the order of their definitions."""

    def __init__(self, paper: int, topic: str) -> None:
        self.paper = paper
        self.name = f"paper{paper}.{topic}"
        self.claims: list[Claim] = []

    def claim(
        self, id: str, verdict: Verdict, title: str | None = None, *, cause: Cause | None = None
    ) -> Callable[[Check], Check]:
        """Register a check, whose docstring is the statement and then, if needed, a comment."""
        kind, _, number = id.partition("-")

        def register(check: Check) -> Check:
            statement, _, comment = (inspect.getdoc(check) or "").partition("\n\n")
            registered = Claim(
                paper=self.paper,
                group=self.name,
                id=id,
                title=title or f"{KINDS[kind]} {number}",
                verdict=verdict,
                statement=" ".join(statement.split()),
                comment=" ".join(comment.split()),
                check=check,
                cause=cause,
            )
            self.claims.append(registered)
            return check

        return register


def require(condition: Any, expected: str) -> None:
    """Fail unless ``condition`` is true everywhere. An empty array of conditions fails too."""
    if np.size(condition) == 0 or not np.all(condition):
        raise CheckFailed(f"expected that {expected}")


def agree(found: ArrayLike, truth: ArrayLike, what: str, tolerance: float = 1e-6) -> float:
    """Fail unless two results agree to a relative ``tolerance``; return their relative distance."""
    found = np.asarray(found, dtype=float)
    truth = np.asarray(truth, dtype=float)
    with np.errstate(invalid="ignore"):
        error = float(np.max(abs(found - truth)) / (np.max(abs(truth)) or 1))
    require(error <= tolerance, f"{what} agree, but they differ by {error:.1e}")
    return error


def at_most(hits: ArrayLike, rate: float, what: str) -> float:
    """Fail if the share of true ``hits`` is further above ``rate`` than chance explains."""
    share = float(np.mean(np.asarray(hits)))
    limit = rate + _sampling_error(rate, np.size(hits))
    require(share <= limit, f"{what} at a rate of at most {rate:g}, not {share:g}")
    return share


def at_rate(hits: ArrayLike, rate: float, what: str) -> float:
    """Fail if the share of true ``hits`` is further from ``rate`` than chance explains."""
    share = float(np.mean(np.asarray(hits)))
    close = abs(share - rate) <= _sampling_error(rate, np.size(hits))
    require(close, f"{what} at a rate of {rate:g}, not {share:g}")
    return share


def _sampling_error(rate: float, trials: int) -> float:
    return STANDARD_ERRORS * np.sqrt(rate * (1 - rate) / trials)


def slope(x: ArrayLike, y: ArrayLike) -> float:
    """Return the exponent of the power law that best fits y against x."""
    exponent, _ = np.polyfit(np.log(x), np.log(y), deg=1)
    return float(exponent)
