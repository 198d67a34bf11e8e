"""The command line: parse, call one function of the API, print."""

from __future__ import annotations

import os
import sys
import traceback
from typing import NoReturn

import click

from dfonnx.cli.commands import group
from dfonnx.errors import DfonnxError, printable


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", dict)(errors="backslashreplace")  # a console may lack ° or →
    try:
        sys.exit(group.main(prog_name="dfonnx", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (KeyboardInterrupt, click.Abort):
        _fail("Interrupted.", 130)
    except DfonnxError as error:
        _fail(f"Error: {error}", error.exit_code)
    except MemoryError:
        _fail("Error: out of memory. Lower --threads or --limit, or set --max-memory.", 3)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(3)
    except Exception as error:
        _fail(f"Error: dfonnx failed: {type(error).__name__}: {error}. Run it again with --debug, and report that.", 3)


def _fail(message: str, code: int) -> NoReturn:
    if "--debug" in sys.argv:
        traceback.print_exc()
    click.echo(printable(message), err=True)
    sys.exit(code)
