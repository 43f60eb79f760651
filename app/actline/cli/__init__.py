"""The `actline` command. Each subcommand is imported only when it runs."""

import sys
from difflib import get_close_matches
from importlib.metadata import version
from io import TextIOWrapper

from cyclopts import App, Parameter
from cyclopts.config import Env

from actline.errors import ActlineError
from actline.extras import needing

# name: (function, the extra that it needs, summary)
_COMMANDS = {
    "serve": ("actline.cli.serve:serve", "server", "Serve policies over HTTP."),
    "token": ("actline.cli.serve:token", None, "Print the tokens that a server generated."),
    "train": ("actline_trainer.cli:train", "train", "Train a policy, and push it as it learns."),
    "eval": ("actline_trainer.cli:evaluate", "gym", "Measure a policy's return."),
    "collect": ("actline_trainer.fleet.cli:collect", "gym", "Run simulators as robots."),
    "learn": ("actline_trainer.fleet.cli:learn", "train", "Train on the robots' experience."),
    "demo": ("actline_trainer.fleet.cli:demo", "server,train", "Watch a pendulum being learned."),
    "export": ("actline.cli.export:export", "parquet", "Save experience as a Parquet file."),
    "inspect": ("actline.cli.inspect:inspect", "local", "Show how a file would be served."),
    "import-sb3": ("actline.cli.import_sb3:import_sb3", "train", "Convert an SB3 checkpoint."),
    "push": ("actline.cli.rollouts:push", None, "Send weights to a server."),
    "versions": ("actline.cli.rollouts:versions", None, "List a policy's versions."),
    "activate": ("actline.cli.rollouts:activate", None, "Make a stored version the active one."),
    "rollback": ("actline.cli.rollouts:rollback", None, "Go back a version, and hold there."),
    "release": ("actline.cli.rollouts:release", None, "End a rollback's hold."),
    "canary": ("actline.cli.rollouts:canary", None, "Give a share of robots a candidate."),
    "canary-rule": ("actline.cli.rollouts:canary_rule", None, "Let returns settle canaries."),
    "shadow": ("actline.cli.rollouts:shadow", None, "Compare a candidate on live observations."),
    "label": ("actline.cli.rollouts:label", None, "Name a version."),
    "gate": ("actline.cli.rollouts:gate", None, "Bound how far a push may move an action."),
    "audit": ("actline.cli.rollouts:audit", None, "Show who changed what and when."),
}

app = App(
    name="actline",
    help="A policy server for robots and simulators.",
    version=lambda: version("actline"),
    config=Env("ACTLINE_", command=False),
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    help_format="plaintext",
)
for order, (name, (function, _, summary)) in enumerate(_COMMANDS.items()):
    app.command(function, name=name, help=summary, sort_key=order, version_flags=())


def main() -> None:
    own_flags = *app.help_flags, *app.version_flags
    command = next((word for word in sys.argv[1:] if word not in own_flags), None)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A joint's name may not fit the locale.
    if command is None:
        app()
    elif command in _COMMANDS:
        _run(command)
    else:
        # cyclopts would import every command to look for a like one, and fail on a missing extra.
        guess = "".join(f" Did you mean {x}?" for x in get_close_matches(command, _COMMANDS, 1))
        sys.exit(f"error: {command!r} is not a command; see `actline --help`.{guess}")


def _run(command: str) -> None:
    try:
        with needing(_COMMANDS[command][1]):
            app[command].help = None  # Its own help is its whole docstring, not the summary.
            app()
    except (ActlineError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"error: {error}")
