"""The ``advgeom`` command. It parses, checks the options, and only then imports."""

import errno
import sys
from collections.abc import Sequence

RESUMES = "a long run resumes if you repeat the command"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 1 if a check fails, 2 for bad input, and 130 after Ctrl-C."""
    try:
        return _run(argv)
    except KeyboardInterrupt:
        print(f"advgeom: stopped; {RESUMES}", file=sys.stderr)
        raise SystemExit(130) from None


def _run(argv: Sequence[str] | None) -> int:
    from advgeom.cli.parser import check_numbers, make_parser  # late, so that Ctrl-C is caught

    parser = make_parser()
    arguments = parser.parse_args(argv)
    arguments.words = sys.argv[1:] if argv is None else list(argv)
    if hasattr(sys.stdout, "reconfigure"):  # a console without Greek letters must not crash
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        check_numbers(arguments)
        from advgeom.cli import commands

        return getattr(commands, arguments.command)(arguments) or 0
    except (ValueError, OSError) as error:
        parser.error(" ".join(_explained(error).split()))


def _explained(error: ValueError | OSError) -> str:
    if not isinstance(error, OSError) or not error.filename:
        return str(error)
    remedy = f". Free some space; {RESUMES}" if error.errno in DISK_FULL else ""
    return f"{error.filename}: {error.strerror}{remedy}"
