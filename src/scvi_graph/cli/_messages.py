"""What the command says: progress, notes that also go into the report, and errors."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

__all__ = ["as_one_line", "collecting_notes"]

logger = logging.getLogger(__name__)

# Advice from libraries that only someone writing Python could follow.
_NOT_FOR_USERS = r"(Observation|Variable|var_|obs_).*names|Cannot join columns|Glyph \d+"
# The library's messages name Python arguments. Here the user has options.
_OPTIONS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"use `adata\.raw\.to_adata\(\)`.*": "pass --use-raw.",
    r"`(layer|batch_key|n_clusters|max_epochs|preset)(?:=('[^'`]*'|\w*))?`": lambda found: (
        f"--{found[1].replace('_', '-')} {found[2] or ''}".strip()
    ),
}


class _Notes(logging.Handler):
    """Print each message once. Debug messages tell of progress, and are not kept."""

    def __init__(self, quiet: bool):
        super().__init__()
        self.quiet = quiet
        self.notes: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = _for_command_line(record.getMessage())
        if message in self.notes:
            return
        if record.levelno > logging.DEBUG:
            self.notes.append(message)
        if not self.quiet:
            print(message, flush=True)


@contextmanager
def collecting_notes(quiet: bool) -> Iterator[list[str]]:
    """Give a list that fills with the notices and warnings, which are printed as they come unless `quiet`."""
    package, commands = logging.getLogger("scvi_graph"), logging.getLogger("scvi_graph.cli")
    handler, level, propagates = _Notes(quiet), package.level, package.propagate
    package.addHandler(handler)
    package.setLevel(logging.INFO)
    package.propagate = False
    commands.setLevel(logging.DEBUG)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _NOT_FOR_USERS)
            for category in (DeprecationWarning, FutureWarning, ResourceWarning):
                warnings.simplefilter("ignore", category)
            warnings.showwarning = lambda message, *_, **__: logger.warning(str(message))
            yield handler.notes
    finally:
        package.removeHandler(handler)
        package.setLevel(level)
        package.propagate = propagates
        commands.setLevel(logging.NOTSET)


def as_one_line(error: BaseException) -> str:
    """Say what went wrong, in the command line's terms."""
    if isinstance(error, KeyboardInterrupt):
        cause = "Interrupted."
    elif isinstance(error, MemoryError):
        cause = "There is not enough memory for this input."
    elif isinstance(error, ValueError | OSError | ImportError | ArithmeticError):
        cause = str(error)
    else:
        cause = f"{type(error).__name__}: {error} (--traceback shows where)."
    return _for_command_line(" ".join([cause, *getattr(error, "__notes__", ())]))


def _for_command_line(message: str) -> str:
    message = " ".join(message.splitlines())
    for argument, option in _OPTIONS.items():
        message = re.sub(argument, option, message)
    return message
