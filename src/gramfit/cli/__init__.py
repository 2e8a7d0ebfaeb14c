"""The command line: arguments in, public calls out.

arguments   the commands and their flags
fitting     `gramfit fit` and `gramfit path`
commands    the other commands
files       opening the data; writing tables and pictures
terminal    results to standard output; notes and errors to standard error

Each command is a function from the parsed arguments to the notes that follow its results.
"""

import gc
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext

from gramfit.cli import terminal
from gramfit.cli.arguments import build_parser
from gramfit.errors import GramfitError, GramfitWarning
from gramfit.support import progress

# A shell reports these for a process that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141
MISTAKE = 2
OBJECTS_PER_COLLECTION = 100_000


def script() -> int:
    """`main`, as a process of its own. Its many modules are not worth searching for garbage."""
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    status = main()
    gc.freeze()  # Python would search them again as it exits
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status."""
    try:
        terminal.prepare_streams()
        try:
            arguments = build_parser().parse_args(argv)
        finally:
            sys.stdout.flush()  # --help exits from inside the parser
        # NumPy and the rest load here, where Ctrl-C is handled and --help does not wait for them.
        if arguments.command in ("fit", "path"):
            from gramfit.cli import fitting

            run = getattr(fitting, arguments.command)
        else:
            from gramfit.cli import commands

            run = getattr(commands, arguments.command)
        # A bar would be drawn over rows that are streaming to the same terminal.
        streams = arguments.command == "predict" and not arguments.output and sys.stdout.isatty()
        # Warnings wait until the end, so that a failure leaves only its own message.
        recording = warnings.catch_warnings(record=True, action="always", category=GramfitWarning)
        with recording as caught, nullcontext() if streams else progress.shown():
            warnings.filterwarnings("ignore", "Glyph")  # one warning of ours stands for them all
            notes = run(arguments)
        terminal.tell_remarks(caught, notes)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        terminal.discard(sys.stdout)
        return PIPE_CLOSED
    except GramfitError as error:
        terminal.tell("error", str(error))
        return MISTAKE
    except OSError as error:  # such as a full disk behind standard output
        terminal.tell("error", str(error))
        terminal.discard(sys.stdout)
        return MISTAKE
    return 0
