"""Where a run stands on the server, and so what it may push. Pure."""

from statistics import fmean
from typing import Any, Literal

Json = dict[str, Any]

RECENT_VERSIONS = 3


class Standing:
    def __init__(self, run: str, weights: Json, returns: Json) -> None:
        """`weights` and `returns` are the replies to GET /weights and GET /returns."""
        self._weights, self.episodes = weights, returns["episodes"]
        self.own = {x["version"]: x["step"] for x in weights["versions"] if x["run"] == run}
        """The count of updates behind each of this run's versions."""
        played = [each for each in returns["versions"] if each["version"] in self.own]
        self.means = {each["version"]: _rating(played, n) for n, each in enumerate(played)}
        self.is_alone = len(self.own) == len(weights["versions"])
        """Whether the server has had no weights but this run's."""
        self.is_judged = weights["canary_rule"] is not None

    def lacks(self, updates: int) -> bool:
        """Whether these weights are newer than any pushed. After a crash, at first they are not."""
        return bool(updates > max(self.own.values(), default=-1))

    def next_push(self, updates: int) -> Literal["live", "canary"] | None:
        if not self.lacks(updates) or self._weights["held"] or self._weights["canary"]:
            return None
        return "live" if self.is_alone and not self.is_judged else "canary"

    def past_best(self) -> int | None:
        """The version to end on, if the robots have tried the latest ones and none did as well."""
        recent = sorted(self.own)[-RECENT_VERSIONS:]
        if not self.means.keys() & recent:
            return None
        best: int = max(sorted(self.means), key=self.means.__getitem__)
        return None if best == max(self.means) else best


def _rating(played: list[Json], index: int) -> float:
    """A version has few episodes, and one of many will be lucky. So its neighbours count too."""
    around = [*played[max(index - 1, 0) : index + 2], played[index]]
    return fmean([each["mean_return"] for each in around], [each["episodes"] for each in around])
