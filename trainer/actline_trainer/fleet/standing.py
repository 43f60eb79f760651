"""Where a run stands on the server, and so what it may push. Pure."""

from typing import Any, Literal

Json = dict[str, Any]

RATED_EPISODES = 2
"""The fewest episodes by which one of a run's own versions is compared with the others."""
RECENT_VERSIONS = 3


class Standing:
    def __init__(self, run: str, weights: Json, returns: Json) -> None:
        """`weights` and `returns` are the replies to GET /weights and GET /returns."""
        self._weights, self.episodes = weights, returns["episodes"]
        self.own = {x["version"]: x["step"] for x in weights["versions"] if x["run"] == run}
        """The count of updates behind each of this run's versions."""
        self.means = {
            each["version"]: each["mean_return"]
            for each in returns["versions"]
            if each["version"] in self.own and each["episodes"] >= RATED_EPISODES
        }
        self.is_alone = len(self.own) == len(weights["versions"])
        """Whether the server has had no weights but this run's."""
        self.is_judged = weights["canary_rule"] is not None

    def is_behind(self, updates: int) -> bool:
        """Whether the server lacks these weights. After a crash, it is the learner that lags."""
        return bool(updates > max(self.own.values(), default=-1))

    def next_push(self, updates: int) -> Literal["live", "canary"] | None:
        if not self.is_behind(updates) or self._weights["held"] or self._weights["canary"]:
            return None
        return "live" if self.is_alone and not self.is_judged else "canary"

    def past_best(self) -> int | None:
        """The version to end on, if the robots have tried the latest ones and none did as well."""
        recent = sorted(self.own)[-RECENT_VERSIONS:]
        if not self.means.keys() & recent:
            return None
        best: int = max(sorted(self.means), key=self.means.__getitem__)
        return None if best == max(self.means) else best
