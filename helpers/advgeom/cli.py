"""The ``advgeom`` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import NoReturn

from advgeom.claims import all_claims


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"advgeom: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 1 if a check fails, and 2 for bad input."""
    parser = _Parser(prog="advgeom", description="The Geometry of Adversarial Examples")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    verify = commands.add_parser("verify", help="check every statement of both papers")
    verify.add_argument("ids", nargs="*", metavar="ID", help="only these claims, such as thm-3.1")
    verify.add_argument("--json", action="store_true", help="print one JSON array")
    verify.add_argument("--seed", type=int, default=0, help="draw other random cases")
    verify.set_defaults(run=_verify)
    arguments = parser.parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):  # a console without Greek letters must not crash
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return arguments.run(arguments)
    except ValueError as error:
        parser.error(str(error))


def _verify(arguments: argparse.Namespace) -> int:
    claims = [claim for claim in all_claims() if not arguments.ids or claim.id in arguments.ids]
    if unknown := sorted(set(arguments.ids) - {claim.id for claim in claims}):
        raise ValueError(f"no claim is called {unknown[0]!r}; `advgeom verify` lists them all")
    rows = []
    for claim in claims:
        outcome = claim.run(arguments.seed)
        rows.append({k: v for k, v in vars(claim).items() if k != "check"} | vars(outcome))
        if not arguments.json:
            status = "ok" if outcome.passed else "FAILED"
            line = f"{status:6} paper {claim.paper}  {claim.id:16} {claim.verdict:11}"
            print(line, outcome.evidence, flush=True)
    failed = sum(not row["passed"] for row in rows)
    summary = f"{len(rows) - failed} of {len(rows)} checks passed"
    print(json.dumps(rows, indent=1) if arguments.json else summary)
    return int(failed > 0)
