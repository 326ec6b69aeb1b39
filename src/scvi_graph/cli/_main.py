import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from scvi_graph.cli._messages import as_one_line, collecting_notes
from scvi_graph.cli._parser import build_parser

_INTERRUPTED, _TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``scvi-graph`` command with `argv`, or with the arguments of the process, and give the exit status."""
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.command in ("run", "map") and bool(args.inputs) == bool(args.samples):
        parser.error("give either inputs or --samples")
    if "OMP_WAIT_POLICY" not in os.environ:
        # OpenMP's idle threads spin for milliseconds, which on a busy machine stalls each small step of training.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    stops: list[SystemExit] = []  # Libraries may swallow the exception, or raise another in its place.

    def terminate(*_: object) -> NoReturn:
        stops.append(SystemExit(_TERMINATED))
        raise stops[-1]

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        with collecting_notes(args.quiet) as notes:
            # These take seconds to import, which `--help` is spared.
            from scvi_graph.cli._commands import files_read, run_command
            from scvi_graph.io import results_folder

            with results_folder(args.out, args.overwrite, files_read(args)) as folder:
                summary = run_command(args, folder, notes)
                if stops:
                    raise stops[0]
    except BaseException as error:
        if args.traceback:
            raise
        cause = stops[0] if stops and not isinstance(error, SystemExit) else error
        print(f"scvi-graph: error: {as_one_line(cause)}", file=sys.stderr)
        return {SystemExit: _TERMINATED, KeyboardInterrupt: _INTERRUPTED}.get(type(cause), 1)
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(f"{summary}\nThe results are in {args.out}. Start with {args.out / 'report.html'}.")
    return 0
