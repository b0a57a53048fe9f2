"""Evaluation results: individual scores and the summary of an evaluation run."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

type ScoreSource = Literal["agentcore", "local", "feedback"]
type TimedScores = list[tuple[int, str, list[Score]]]
"""(storage time, evaluation key, scores), oldest first."""

FAILURE_KEY_SUFFIX = "-failed"
"""Appended to the evaluation key of a stored failure, so that it is never a cache hit."""
# These detect undesirable content, and their labels state the result most directly.
DETECTOR_EVALUATORS = ("Builtin.Harmfulness", "Builtin.Refusal", "Builtin.Stereotyping")


class Score(Struct, kw_only=True):
    """One evaluator's result for a session, turn or tool call. `error` is set on failure.

    An evaluator function that returns a `Score` sets only its `value`, `label`, `explanation` and
    `higher_is_better`.
    """

    evaluator: str = ""
    session_id: str = ""
    turn_id: str | None = None
    tool_call_id: str | None = None
    subject: str = ""
    """Display label of the target: the turn number and prompt prefix, or the tool name."""
    dimension: str | None = None
    value: float | None = None
    label: str | None = None
    explanation: str | None = None
    error: str | None = None
    cached: bool = False
    """True if the score was read from the event log, without a service call."""
    source: ScoreSource = "agentcore"
    uses_ground_truth: bool = False
    higher_is_better: bool | None = None
    """The declared direction of the scale. `direction` applies the defaults."""

    @property
    def metric_name(self) -> str:
        return f"{self.evaluator}/{self.dimension}" if self.dimension else self.evaluator

    @property
    def series_name(self) -> str:
        """The name under which values are comparable: ground truth changes what is measured."""
        return self.metric_name + " (ground truth)" * self.uses_ground_truth

    @property
    def direction(self) -> Literal[1, -1] | None:
        """1 if a higher value is better, -1 if a lower one is, and None if that is unknown."""
        if self.higher_is_better is not None:
            return 1 if self.higher_is_better else -1
        is_builtin = self.evaluator.startswith("Builtin.")
        is_known = is_builtin and self.evaluator not in DETECTOR_EVALUATORS
        return 1 if is_known or self.source != "agentcore" else None

    @property
    def is_skipped(self) -> bool:
        """Whether it only records that an evaluator function returned None for the target."""
        has_result = self.value is not None or self.label or self.explanation or self.error
        return self.source == "local" and not has_result


def select_current_keys(scores_by_key: Mapping[str, list[Score]]) -> list[str]:
    """Return the newest key of each evaluator and target in one session's `scores_by_key`.

    `scores_by_key` is ordered oldest first. Scores with and without ground truth are independent.
    """
    keys_by_target = {
        (s.evaluator, s.turn_id, s.tool_call_id, s.uses_ground_truth, s.source == "feedback"): key
        for key, scores in scores_by_key.items()
        if not (key.endswith(FAILURE_KEY_SUFFIX) and _has_result(key, scores_by_key))
        for s in scores
    }
    return list(dict.fromkeys(keys_by_target.values()))


def _has_result(failure_key: str, scores_by_key: Mapping[str, list[Score]]) -> bool:
    """Return whether a retry succeeded with no score, as a skill evaluator can."""
    return scores_by_key.get(failure_key.removesuffix(FAILURE_KEY_SUFFIX)) == []


def select_current_scores(scores_by_key: Mapping[str, list[Score]]) -> list[Score]:
    """Return the scores and failures of `select_current_keys`, without skipped targets."""
    keys = select_current_keys(scores_by_key)
    return [score for key in keys for score in scores_by_key[key] if not score.is_skipped]


@dataclass
class Evaluation:
    dry_run: bool = False
    scores: list[Score] = field(default_factory=list)
    """Ordered by session, evaluator and target. A dry run contains only cached scores."""
    calls: int = 0
    """Number of service calls made or, in a dry run, planned."""
    local_calls: int = 0
    """Number of targets that are scored without the service, cached ones excluded."""
    estimated_tokens: int = 0
    used_tokens: int = 0
    """Token usage that the service reported for this run's calls."""
    cuts: dict[str, list[str]] = field(default_factory=dict)
    """Descriptions of the truncations applied to meet service limits, by session id."""
    notes: list[str] = field(default_factory=list)

    @property
    def failures(self) -> list[Score]:
        return [score for score in self.scores if score.error]

    def mean(self, evaluator: str, dimension: str | None = None) -> float | None:
        """Return the mean value of `evaluator` for `dimension`, or None if it has no values."""
        evaluator_ids = (evaluator, f"Builtin.{evaluator}")
        return compute_mean(
            score
            for score in self.scores
            if score.evaluator in evaluator_ids and score.dimension == dimension
        )


def compute_mean(scores: Iterable[Score]) -> float | None:
    values = [score.value for score in scores if score.value is not None]
    return round(math.fsum(values) / len(values), 10) if values else None
