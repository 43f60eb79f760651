"""The errors that actline raises, on the server and in the client alike."""

from collections.abc import Sequence
from typing import Any, Protocol


class ActlineError(Exception):
    """A refusal. The message names the cause, `code` is stable, `status` is its HTTP status."""

    def __init__(self, message: str, code: str, status: int = 422) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class _HasProblems(Protocol):
    def errors(self) -> Sequence[Any]: ...


def explain(error: _HasProblems) -> str:
    """Say in one line which fields are wrong, without echoing what may be megabytes of input."""
    problems = []
    for problem in error.errors()[:5]:
        place = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)
