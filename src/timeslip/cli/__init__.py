"""The `timeslip` command. Heavy libraries are imported only by the subcommands that use them."""

import sys
import warnings
from typing import NoReturn

import click

from timeslip.cli.ask import ask
from timeslip.cli.chat import chat
from timeslip.cli.erase import delete, prune, redact
from timeslip.cli.inspect import diff, log, recall, show
from timeslip.cli.mcp import mcp
from timeslip.cli.replay import replay
from timeslip.cli.restore import restore
from timeslip.cli.serve import serve
from timeslip.cli.terminal import notice
from timeslip.cli.transfer import export, import_
from timeslip.cli.ui import ui
from timeslip.cli.upkeep import check, copy
from timeslip.errors import TimeslipError, TimeslipWarning


@click.group(
    commands=[
        ask,
        chat,
        log,
        show,
        diff,
        recall,
        import_,
        export,
        replay,
        restore,
        delete,
        prune,
        redact,
        check,
        copy,
        serve,
        ui,
        mcp,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="timeslip")
def command() -> None:
    """Time travel for LLM agents: fold, rewind and recall under a hard token budget."""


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
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)


def _fail(cause: str, status: int) -> NoReturn:
    notice(f"timeslip: {' '.join(cause.split())}")
    sys.exit(status)
