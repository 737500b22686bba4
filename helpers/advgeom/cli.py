"""The ``advgeom`` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from advgeom import experiments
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

    reproduce = commands.add_parser("reproduce", help="rerun an experiment and save its record")
    reproduce.add_argument("name", choices=[*experiments.RECIPES, "paper1"])
    reproduce.add_argument("--scale", choices=experiments.SCALES, default="quick")
    reproduce.add_argument("--out", type=Path, default="advgeom-records", metavar="DIR")
    reproduce.add_argument("--target", metavar="MODEL", help="a Hub name, a folder or stand-in")
    reproduce.add_argument("--paraphrases", metavar="FILE", help="use these, and generate none")
    reproduce.add_argument("--device", default="cpu", help="such as cuda")
    reproduce.set_defaults(run=_reproduce)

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


def _reproduce(arguments: argparse.Namespace) -> int:
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in experiments.RECIPES if arguments.name == "paper1" else [arguments.name]:
        record = experiments.reproduce(
            name, arguments.scale, arguments.target, arguments.paraphrases, arguments.device
        )
        suffix = "" if arguments.scale == "paper" else f"-{arguments.scale}"
        record.save(path := arguments.out / f"{name}{suffix}.zip")
        print(f"wrote {path} (target: {record.provenance['target']})")
    return 0
