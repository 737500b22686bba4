"""The ``advgeom`` command."""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from advgeom import defaults, experiments
from advgeom.claims import all_claims
from advgeom.workers import Workers


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"advgeom: {message}\n")


def _parser() -> _Parser:
    parser = _Parser(prog="advgeom", description="The Geometry of Adversarial Examples")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    audit = commands.add_parser("audit", help="find the texts that a rewording can flip")
    add = audit.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="by default, the built-in sentences")
    add("--out", type=Path, default="advgeom-audit", metavar="DIR", help="%(default)s")
    add("--target", default=defaults.TARGET, metavar="MODEL", help="the classifier to audit")
    add("--proxy", default=defaults.PROXY, metavar="MODEL", help="measures a rewording's distance")
    add("--judge", default=defaults.JUDGE, metavar="MODEL", help="checks entailment")
    add("--paraphrases", type=Path, metavar="FILE", help="more candidates for witnesses")
    add("--screen", action="store_true", help="compute flip budgets alone")
    add("--column", metavar="NAME", help="the column of texts")
    add("--budget", type=float, default=defaults.BUDGET, help="a witness's distance: %(default)s")
    add("--queries", type=int, default=defaults.QUERIES, help="for each text: %(default)s")
    audit.set_defaults(run=_audit)

    verify = commands.add_parser("verify", help="check every statement of both papers")
    add = verify.add_argument
    add("ids", nargs="*", metavar="ID", help="only these claims, such as thm-3.1")
    add("--json", action="store_true", help="print one JSON array")
    add("--seed", type=int, default=0, help="draw other random cases")
    verify.set_defaults(run=_verify)

    scorecard = commands.add_parser("scorecard", help="set each published number beside ours")
    scorecard.add_argument("--json", action="store_true", help="print one JSON array")
    scorecard.set_defaults(run=_scorecard)

    reproduce = commands.add_parser("reproduce", help="rerun an experiment and save its record")
    add = reproduce.add_argument
    add("name", choices=[*experiments.RECIPES, "paper1"])
    add("--scale", choices=experiments.SCALES, default="quick")
    add("--out", type=Path, default="advgeom-records", metavar="DIR", help="%(default)s")
    add("--target", metavar="MODEL", help="a Hub name, a folder, or stand-in")
    add("--paraphrases", metavar="FILE", help="use these, and generate none")
    reproduce.set_defaults(run=_reproduce)

    for command in (audit, reproduce):
        add = command.add_argument
        add("--jobs", type=int, default=1, metavar="N", help="processes that share the work")
        add("--scheduler", metavar="ADDRESS", help="share it on a Dask cluster instead")
        add("--device", default="cpu", help="such as cuda")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 1 if a check fails, and 2 for bad input."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):  # a console without Greek letters must not crash
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return arguments.run(arguments) or 0
    except (ValueError, OSError) as error:
        parser.error(" ".join(str(error).split()))
    except KeyboardInterrupt:
        parser.exit(130, "advgeom: stopped; a long run resumes if you repeat the command\n")


def _audit(a: argparse.Namespace) -> None:
    from advgeom.text.auditing.auditor import Auditor  # these load torch
    from advgeom.text.auditing.files import audit_file

    def auditor() -> Auditor:
        judge = None if a.screen else a.judge
        return Auditor(a.target, a.proxy, judge, a.budget, a.queries, a.device)

    workers = Workers(a.jobs, a.scheduler)
    summary = audit_file(a.file, a.out, auditor, a.paraphrases, a.column, workers)
    print("rows:", ", ".join(f"{n} {status}" for status, n in summary.statuses.most_common()))
    if not a.screen:
        print(f"witnesses: {summary.counts['flipped']:d} of {summary.counts['searched']:d} texts")
    print(f"wrote {a.out / 'audit.csv'} and {a.out / 'report.html'}")


def _verify(a: argparse.Namespace) -> int:
    claims = [claim for claim in all_claims() if not a.ids or claim.id in a.ids]
    if unknown := sorted(set(a.ids) - {claim.id for claim in claims}):
        raise ValueError(f"no claim is called {unknown[0]!r}; `advgeom verify` lists them all")
    rows = []
    for claim in claims:
        outcome = claim.run(a.seed)
        rows.append({k: v for k, v in vars(claim).items() if k != "check"} | vars(outcome))
        if not a.json:
            status = "ok" if outcome.passed else "FAILED"
            line = f"{status:6} paper {claim.paper}  {claim.id:16} {claim.verdict:11}"
            print(line, outcome.evidence, flush=True)
    failed = sum(not row["passed"] for row in rows)
    summary = f"{len(rows) - failed} of {len(rows)} checks passed"
    print(json.dumps(rows, indent=1) if a.json else summary)
    return int(failed > 0)


def _scorecard(a: argparse.Namespace) -> None:
    def finite(value: Any) -> Any:  # JSON has no infinity
        return None if isinstance(value, float) and not math.isfinite(value) else value

    table = experiments.scorecard()
    if a.json:
        rows = [{k: finite(v) for k, v in row.items()} for row in table.to_dict("records")]
        print(json.dumps(rows, indent=1))
        return
    for (paper, note), part in table.groupby(["paper", "note"], sort=False):
        print(f"Paper {paper}, {note}")
        print(part.drop(columns=["paper", "note"]).to_string(index=False, float_format="%.5g"))


def _reproduce(a: argparse.Namespace) -> None:
    a.out.mkdir(parents=True, exist_ok=True)
    for name in experiments.PAPER1 if a.name == "paper1" else [a.name]:
        record = experiments.reproduce(
            name, a.scale, a.target, a.paraphrases, a.device, a.jobs, a.scheduler
        )
        suffix = "" if a.scale == "paper" else f"-{a.scale}"
        record.save(path := a.out / f"{name}{suffix}.zip")
        print(f"wrote {path} (target: {record.provenance['target']})")
