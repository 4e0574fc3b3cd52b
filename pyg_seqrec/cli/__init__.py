"""The `pyg-seqrec` command. Commands import what they need when they run, so help is quick."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib.metadata import version

import cyclopts
from pydantic import ValidationError

from pyg_seqrec.cli import learning, using
from pyg_seqrec.cli.output import printable
from pyg_seqrec.config.checking import describe
from pyg_seqrec.errors import InputError

app = cyclopts.App(
    name="pyg-seqrec",
    help="Graph neural next-item recommendation: TAGNN, SR-GNN and SURGE.",
    help_format="plaintext",
    version=lambda: version("pyg-seqrec"),
    default_parameter=cyclopts.Parameter(negative_bool=(), negative_iterable=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    *(learning.demo, learning.inspect, learning.train, learning.evaluate, learning.compare),
    *(learning.tune, using.recommend, using.explain, using.index, using.serve),
)
_SHARED_COMMANDS = "train", "evaluate", "compare"
for _order, _command in enumerate(_COMMANDS):
    app.command(_command, sort_key=_order)


@contextmanager
def _under_torchrun() -> Iterator[None]:
    """The processes share the work, and the first speaks for all."""
    from pyg_seqrec.training.processes import all_processes, is_writer

    with all_processes(), nullcontext() if is_writer() else redirect_stdout(io.StringIO()):
        if not is_writer():
            logging.getLogger("pyg_seqrec").setLevel(logging.ERROR)
        yield


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake prints one message and gives 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a title may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("pyg_seqrec"), logging.StreamHandler()
    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        is_shared = "LOCAL_RANK" in os.environ and bool(words) and words[0] in _SHARED_COMMANDS
        with _under_torchrun() if is_shared else nullcontext():
            app(arguments, exit_on_error=False, print_error=False)
    except (InputError, cyclopts.CycloptsError) as error:
        cause = error.__cause__ or error.__context__
        message = describe(cause) if isinstance(cause, ValidationError) else str(error)
        print(f"error: {printable(message, keep_lines=True)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0
