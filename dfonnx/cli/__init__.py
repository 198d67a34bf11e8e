"""The command line: parse, call one function of the API, print."""

import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from dfonnx.cli.commands import group
from dfonnx.cli.streams import forgiving_streams
from dfonnx.errors import DfonnxError, is_users, printable
from dfonnx.interrupts import sigterm_as_ctrl_c


def main() -> NoReturn:
    with forgiving_streams(), sigterm_as_ctrl_c():
        _run()


def _run() -> NoReturn:
    try:
        sys.exit(group.main(prog_name="dfonnx", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (KeyboardInterrupt, click.Abort):
        _fail("Interrupted.", 130)
    except DfonnxError as error:
        _fail(f"Error: {error.message}", error.exit_code, error.lines)
    except MemoryError:
        _fail("Error: out of memory. Lower --threads or --limit, or set --max-memory.", 3)
    except Exception as error:
        if is_users(error):
            _fail(f"Error: {type(error).__name__}: {error}. {error.__notes__[-1]} --debug shows the line.", 2)
        _fail(f"Error: dfonnx failed: {type(error).__name__}: {error}. Run it again with --debug, and report that.", 3)


def _fail(message: str, code: int, lines: Sequence[str] = ()) -> NoReturn:
    if "--debug" in sys.argv:
        traceback.print_exc()
    for line in (message, *(f"  {line}".rstrip() for line in lines)):
        click.echo(printable(line), err=True)
    sys.exit(code)
