"""The `actline` command. Each subcommand is imported only when it runs."""

import sys
from importlib.metadata import version

from cyclopts import App, Parameter
from cyclopts.config import Env

from actline.errors import ActlineError

# name: (function, the extra that it needs, summary)
_COMMANDS = {
    "serve": ("actline.cli.serve:serve", "server", "Serve policies over HTTP."),
    "token": ("actline.cli.serve:token", None, "Print the tokens that a server generated."),
    "train": ("actline_trainer.cli:train", "train", "Train a policy, and push it as it learns."),
    "eval": ("actline_trainer.cli:evaluate", "train", "Measure a policy's return."),
    "collect": ("actline_trainer.fleet.cli:collect", "train", "Run simulators as robots."),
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
    try:
        app()
    except (ActlineError, OSError) as error:
        sys.exit(f"error: {error}")
    except ImportError as error:
        sys.exit(f"error: {_missing_extra(error)}")


def _missing_extra(error: ImportError) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
    extra = _COMMANDS[sys.argv[1]][1] if sys.argv[1:] and sys.argv[1] in _COMMANDS else "local"
    extra = {"psycopg": "postgres"}.get(cause.name or "", extra)
    if not (extra and isinstance(cause, ModuleNotFoundError)):
        raise error
    return f'{cause}. In a checkout of actline, run: pip install ".[{extra}]"'
