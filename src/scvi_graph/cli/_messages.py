"""What the command says: progress, notes that also go into the report, and errors."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

# Advice from libraries that only someone writing Python could follow.
_NOT_FOR_USERS = r"(Observation|Variable|var_|obs_).*names|Cannot join columns|Glyph \d+"
# The library's messages name Python arguments. Here the user has options.
_ARGUMENT = re.compile(
    r"`(layer|use_raw|modality|genome|genes_in|decimal|min_counts|metadata|batch_key|label_key|n_clusters|max_epochs|"
    r"preset|out|overwrite|level|condition_key|sample_key|pair_key|continuous_covariate_keys)(?:=True|=('[^'`]*'|\w*))?`"
)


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
    package, handler = logging.getLogger("scvi_graph"), _Notes(quiet)
    level, propagates = package.level, package.propagate
    package.addHandler(handler)
    package.setLevel(logging.DEBUG)
    package.propagate = False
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


def as_one_line(error: BaseException) -> str:
    """Say what went wrong, in the command line's terms."""
    if isinstance(error, KeyboardInterrupt):
        cause = "Interrupted."
    elif isinstance(error, SystemExit):
        cause = "Stopped by SIGTERM."
    elif isinstance(error, MemoryError):
        cause = "There is not enough memory for this input."
    elif isinstance(error, ValueError | OSError | ImportError | ArithmeticError):
        cause = str(error)
    else:
        cause = f"{type(error).__name__}: {error} (--traceback shows where)."
    return _for_command_line(" ".join([cause, *getattr(error, "__notes__", ())]))


def _for_command_line(message: str) -> str:
    line = " ".join(message.splitlines())
    line = line.replace("`labels_key`", "--train-labels")
    line = line.replace("go in categorical_covariate_keys", "go in --adjust-for")
    line = re.sub(r"(?<!`)(pair_key='[^']*')", r"`\1`", line)
    line = re.sub(r"`?contrast=\('(\w+)', '(\w+)'\)`?", r"--contrast \1 \2", line)
    return _ARGUMENT.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2] or ''}".strip(), line)
