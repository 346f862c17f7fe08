"""The `timeslip` command. Heavy libraries are imported only by the subcommands that use them."""

import sys
import warnings
from typing import NoReturn

import click

from timeslip.cli import inspect, rerun, search, servers, spending, talk, transfer, upkeep
from timeslip.cli.terminal import notice
from timeslip.errors import TimeslipError, TimeslipWarning


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="timeslip")
def command() -> None:
    """Time travel for LLM agents: fold, rewind and recall under a hard token budget."""


for module in (inspect, rerun, search, servers, spending, talk, transfer, upkeep):
    for member in vars(module).values():
        if isinstance(member, click.Command):
            command.add_command(member)


def main() -> NoReturn:
    """Whatever the user got wrong, they get one line and no traceback."""
    warnings.simplefilter("default", TimeslipWarning)
    warnings.showwarning = lambda message, *_, **__: notice(f"warning: {message}")
    try:
        sys.exit(command.main(prog_name="timeslip", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)
    except TimeslipError as error:
        _fail(str(error), 1)
    except OSError as error:
        if error.filename:
            _fail(f"{error.filename}: {error.strerror}", 1)
        _fail(str(error), 1)


def _fail(cause: str, status: int) -> NoReturn:
    notice(f"timeslip: {' '.join(cause.split())}")
    sys.exit(status)
