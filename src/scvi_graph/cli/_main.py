import sys
from collections.abc import Sequence

from scvi_graph.cli._messages import as_one_line, collecting_notes
from scvi_graph.cli._output import staged_output
from scvi_graph.cli._parser import build_parser

__all__ = ["main"]

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``scvi-graph`` command.

    Parameters
    ----------
    argv
        The arguments; by default those of the process.

    Returns
    -------
    The exit status: 0 on success, 1 after an error and 130 after Ctrl-C. Wrong usage exits with 2.
    """
    args = build_parser().parse_args(argv)
    named = (getattr(args, name, None) for name in ("reference", "metadata", "gene_sets"))
    sources = [path for path in (*getattr(args, "inputs", ()), *named) if path is not None]
    try:
        with collecting_notes(args.quiet) as notes, staged_output(args.out, args.overwrite, sources) as folder:
            from scvi_graph.cli._commands import COMMANDS  # Seconds to import, so after all that is quick to check.

            summary = COMMANDS[args.command](args, folder, notes)
    except (Exception, KeyboardInterrupt) as error:
        if args.traceback:
            raise
        print(f"scvi-graph: error: {as_one_line(error)}", file=sys.stderr)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    print(f"{summary}\nThe results are in {args.out}. Start with {args.out / 'report.html'}.")
    return 0
