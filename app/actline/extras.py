"""Says how to install an extra that an import turns out to lack."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit


@contextmanager
def needing(extra: str | None) -> Iterator[None]:
    """Add the command that installs `extra` to the error for a module that is not found."""
    try:
        yield
    except ImportError as error:
        cause = error.__cause__ or error  # cyclopts wraps the error of a command's import.
        if not (extra and isinstance(cause, ModuleNotFoundError) and cause.name):
            raise
        command = _install_command("postgres" if cause.name == "psycopg" else extra)
        message = f"No module named {cause.name!r}. Run: {command}"
        raise ModuleNotFoundError(message, name=cause.name) from None


def _install_command(extra: str) -> str:
    """From wherever this copy came (PEP 610): the project is not on PyPI."""
    from importlib.metadata import distribution  # It would slow every `import actline`.

    origin = json.loads(distribution("actline").read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        return f"pip install '.[{extra}]' in a checkout of actline"
    if origin.get("dir_info", {}).get("editable"):
        return shlex.join(["pip", "install", "-e", f"{unquote(urlsplit(url).path)}[{extra}]"])
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # Older pips insist on a host.
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return shlex.join(["pip", "install", f"actline[{extra}] @ {url}"])
