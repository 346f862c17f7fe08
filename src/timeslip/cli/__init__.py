"""The `timeslip` command. Heavy libraries are imported only by the subcommands that use them."""

import atexit
import gc
import sys
import warnings
from importlib import import_module
from typing import NoReturn

import click

from timeslip.cli.terminal import notice
from timeslip.errors import TimeslipError, TimeslipWarning


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # The quickest to import come first.
        for module in ("inspect", "upkeep", "transfer", "spending", "rerun", "servers", "talk"):
            for member in vars(import_module(f"timeslip.cli.{module}")).values():
                if isinstance(member, click.Command):
                    self.add_command(member)
            if cmd_name in self.commands:
                return self.commands[cmd_name]
        return None

    def list_commands(self, ctx: click.Context) -> list[str]:
        self.get_command(ctx, "")  # which imports them all
        return sorted(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="timeslip")
def command() -> None:
    """Time travel for LLM agents: fold, rewind and recall under a hard token budget."""


def main() -> NoReturn:
    """Whatever the user got wrong, they get one line and no traceback."""
    gc.set_threshold(0 if sys.argv[1:2] == ["status"] else 50_000)  # collecting took a fifth of a short command
    atexit.register(gc.freeze)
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
