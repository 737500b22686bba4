"""The decision of ``--fail-above``, which passes a model only on enough evidence."""

import math
from bisect import bisect
from collections.abc import Iterator

from advgeom.theory.search import rate_upper_bound
from advgeom.tools.audit.baseline import STILL_FLIPS
from advgeom.tools.audit.rows import NO_SYNONYMS
from advgeom.tools.audit.summary import RISK, Summary

MOST_TEXTS = 10**9  # the largest audit that is suggested


def objections(summary: Summary, limit: float) -> Iterator[str]:
    """Each reason for which the audit does not show that the flip rate is within ``limit``."""
    counts = summary.counts
    tried = counts["tried"]
    if 2 * tried <= counts["texts"]:
        yield f"only {tried} of the {counts['texts']} texts were tried, and most of them must be"
    if any(warning.startswith(NO_SYNONYMS) for warning in summary.facts["warnings"]):
        yield f"{NO_SYNONYMS}: download the language model, or give --without synonym"
    if tried and summary.is_constant:
        yield (
            "the model gave the same answer to every text, every rewording and our own sentences, "
            "so it may be constant: add texts that it should classify differently"
        )
    if summary.against_baseline and summary.against_baseline[STILL_FLIPS]:
        yield f"witnesses of the baseline still flip: {summary.against_baseline[STILL_FLIPS]}"
    if tried and not _is_within(counts["flipped"], tried, limit):
        yield _why_not_within(counts["flipped"], tried, limit)
    elif tried and not _is_within(counts["flipped"] + counts["unjudged"], tried, limit):
        yield f"texts whose flip was too long to judge, and needs a review: {counts['unjudged']}"


def _is_within(flipped: int, tried: int, limit: float) -> bool:
    """No number of texts bounds a rate by 0, so that limit asks only for no witness."""
    return rate_upper_bound(flipped, tried, RISK) <= limit if limit else not flipped


def _why_not_within(flipped: int, tried: int, limit: float) -> str:
    rate = flipped / tried
    found = f"{flipped} of {tried} texts have a witness"
    sizes = range(tried, MOST_TEXTS)
    too_few = bisect(sizes, False, key=lambda n: _is_within(math.ceil(rate * n), n, limit))
    if too_few == len(sizes):
        return f"{found}, a rate of {rate:.3g}, which is not below the limit of {limit:g}"
    return (
        f"{found}, so the rate may be as high as {rate_upper_bound(flipped, tried, RISK):.3g}, "
        f"which is above the limit of {limit:g}. At the same rate, about {sizes[too_few]:,} texts "
        "would be enough"
    )
