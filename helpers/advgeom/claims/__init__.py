"""A verdict on every statement of both papers, each with a check that can fail.

The same checks serve pytest, ``advgeom verify`` and the book.
"""

from collections import defaultdict
from dataclasses import replace
from typing import get_args

import pandas as pd

from advgeom import _checks as check
from advgeom.claims.absorption import ABSORPTION
from advgeom.claims.bounds import MARGINS, POPULATION, UNIFORM
from advgeom.claims.claim import Cause, Claim, Outcome, Revision, Weight
from advgeom.claims.envelopes import ENVELOPES
from advgeom.claims.later import REVISIONS
from advgeom.claims.pencil import FLIPS, PENCIL
from advgeom.claims.search import EXTENSIONS, SEARCH
from advgeom.claims.separation import SEPARATION

__all__ = ["Cause", "Claim", "Outcome", "Revision", "all_claims", "causes", "report"]

_PAPER_1 = (PENCIL, FLIPS, POPULATION, UNIFORM, MARGINS, SEARCH, EXTENSIONS)
_PAPER_2 = (ABSORPTION, ENVELOPES, SEPARATION)
GROUPS = {group.name: group.claims for group in _PAPER_1 + _PAPER_2}


def all_claims() -> list[Claim]:
    """Return every claim, in the order of the book."""
    claims = [claim for group in GROUPS.values() for claim in group]
    return [replace(claim, later=REVISIONS.get(claim.id)) for claim in claims]


def causes(paper: int) -> pd.DataFrame:
    """Tabulate why some claims of paper 1 or 2 do not simply hold, the weightiest cause first.

    The columns are its ``weight``, its ``explanation``, the ``claims`` that share it, and what the
    ``later`` version of paper 2 does about them.
    """
    check.integer("paper", paper, 1, 2)
    shared: dict[Cause, list[Claim]] = defaultdict(list)
    for claim in all_claims():
        if claim.paper == paper and claim.cause:
            shared[claim.cause].append(claim)

    def rank(cause: Cause) -> tuple[int, int]:
        return get_args(Weight).index(cause.weight), -len(shared[cause])

    rows = {}
    for cause in sorted(shared, key=rank):
        statuses = {claim.later.status if claim.later else None for claim in shared[cause]}
        rows[cause.name] = {
            "weight": cause.weight,
            "explanation": cause.explanation,
            "claims": shared[cause],
            "later": statuses.pop() if len(statuses) == 1 else "partly repaired",
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def report(group: str) -> pd.DataFrame:
    """Run the checks of one group, such as ``"paper1.flips"``, and tabulate what they measured."""
    if group not in GROUPS:
        raise ValueError(f"group must be one of {', '.join(GROUPS)}, not {group!r}")
    rows = {}
    for claim in GROUPS[group]:
        outcome = claim.run()
        if not outcome.passed:
            raise AssertionError(f"the check of {claim.id} failed: {outcome.evidence}")
        rows[claim.title] = {"verdict": claim.verdict, "what the check measured": outcome.evidence}
    return pd.DataFrame(rows).T
