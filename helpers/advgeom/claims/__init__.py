"""A verdict on every statement of both papers, each with a check that can fail.

The same checks serve pytest, ``advgeom verify`` and the book.
"""

import pandas as pd

from advgeom.claims.claim import REGISTRY, Claim, Outcome
from advgeom.claims.paper1 import extensions, flips, margins, pencil, population, search, uniform
from advgeom.claims.paper2 import absorption, envelopes, separation

__all__ = ["Claim", "Outcome", "all_claims", "report"]

_CHAPTERS = (
    *(pencil, flips, population, uniform, margins, search, extensions),
    *(absorption, envelopes, separation),
)


def all_claims() -> list[Claim]:
    """Every claim, in the order of the book."""
    return [claim for module in _CHAPTERS for claim in REGISTRY[module.__name__]]


def report(group: str) -> pd.DataFrame:
    """Run the checks of one group, such as ``"paper1.flips"``, and tabulate what they measured."""
    claims = REGISTRY.get(f"{__name__}.{group}")
    if not claims:
        groups = ", ".join(module.__name__.removeprefix(f"{__name__}.") for module in _CHAPTERS)
        raise ValueError(f"group must be one of {groups}, not {group!r}")
    rows = {}
    for claim in claims:
        outcome = claim.run()
        if not outcome.passed:
            raise AssertionError(f"the check of {claim.id} failed: {outcome.evidence}")
        rows[claim.title] = {"verdict": claim.verdict, "what the check measured": outcome.evidence}
    return pd.DataFrame(rows).T
