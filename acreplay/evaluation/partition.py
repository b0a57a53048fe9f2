"""Plans or executes the evaluation of a set of whole sessions, locally or on a worker."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from acreplay.emitter.dialects import TelemetryFormat
from acreplay.evaluation.evaluators import Evaluator
from acreplay.evaluation.function_runner import (
    FunctionCall,
    FunctionRunner,
    compute_turn_digest,
    iter_function_calls,
)
from acreplay.evaluation.functions import FunctionEvaluator
from acreplay.evaluation.ground_truth import GroundTruth, Reference
from acreplay.evaluation.payload import SessionPayload
from acreplay.evaluation.requests import (
    EvaluateRequest,
    EvaluationTarget,
    build_requests,
    iter_targets,
)
from acreplay.evaluation.score_writer import ScoreWriter
from acreplay.evaluation.selection import EvaluatorArgument
from acreplay.evaluation.trajectories import score_trajectory
from acreplay.logset.members import Member
from acreplay.logset.reader import LogSet, Session
from acreplay.logset.replay_warnings import WarningCounter
from acreplay.model.scores import Evaluation, Score, select_current_keys

if TYPE_CHECKING:
    from acreplay.evaluation.client import EvaluateClient
    from acreplay.transport.aws import AwsSession

RESPONSE_TIMEOUT_SECONDS = 300.0
RETRY_TIMEOUT_SECONDS = 120.0
"""AWS's quotas are per minute, so throttling can last a full minute."""


@dataclass(frozen=True)
class EvaluationJob:
    telemetry_format: TelemetryFormat
    evaluators: Sequence[EvaluatorArgument] = ()
    threshold_evaluators: Sequence[str] = ()
    """Evaluators that thresholds name. They extend the defaults instead of replacing them."""
    ground_truth: Path | None = None
    region: str | None = None
    concurrency: int = 4
    retry_timeout: float = RETRY_TIMEOUT_SECONDS
    sample: float = 1.0
    max_calls: int | None = None

    def create_aws_session(self) -> AwsSession:
        from acreplay.transport.aws import AwsSession

        runtime = self.telemetry_format.runtime
        region = self.region or (runtime.region if runtime else None)
        return AwsSession(region, RESPONSE_TIMEOUT_SECONDS, self.retry_timeout)


def is_sampled(session_id: str, fraction: float) -> bool:
    """Return whether the sample contains `session_id`. A larger `fraction` only adds sessions."""
    digest = hashlib.sha256(session_id.encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) < fraction * 2**48


@dataclass(slots=True)
class _TrajectoryMatch:
    evaluator: Evaluator
    session: Session
    target: EvaluationTarget


type _Task = EvaluateRequest | FunctionCall | _TrajectoryMatch


class EvaluationPass:
    """One read of a partition, and its results. It is picklable, before and after the read."""

    def __init__(
        self,
        job: EvaluationJob,
        evaluators: list[Evaluator | FunctionEvaluator],
        ground_truth: GroundTruth,
    ) -> None:
        self._job = job
        self._evaluators = evaluators
        self.ground_truth = ground_truth
        self.evaluation = Evaluation()
        self.warnings = WarningCounter()
        self.has_targets = False
        self.orphan_count = 0
        self.score_members: set[Member] = set()
        """The members in which the planned scores will be stored."""

    def plan_calls(self, log_set: LogSet) -> EvaluationPass:
        scores_by_key: dict[str, list[Score]] = {}
        for task in self._iter_tasks(log_set, scores_by_key):
            if isinstance(task, EvaluateRequest):
                self.evaluation.calls += 1
                self.evaluation.estimated_tokens += task.estimated_tokens
            self.score_members.add(task.session.member)
        return self._store_results(log_set, scores_by_key)

    def execute_calls(
        self, log_set: LogSet, report_progress: Callable[[int], None] = lambda _: None
    ) -> EvaluationPass:
        """Each response of the service is stored on arrival, so an interruption loses none."""
        scores_by_key: dict[str, list[Score]] = {}
        writer = ScoreWriter(log_set.privacy)

        def add_local_score(task: FunctionCall | _TrajectoryMatch, score: Score) -> None:
            scores_by_key[task.target.key] = [score]
            writer.add_scores(task.evaluator.id, task.session, {task.target.key: [score]})
            report_progress(1)

        def iter_requests(runner: FunctionRunner) -> Iterator[EvaluateRequest]:
            for task in self._iter_tasks(log_set, scores_by_key):
                if isinstance(task, EvaluateRequest):
                    yield task
                elif isinstance(task, FunctionCall):
                    runner.submit_call(task)
                else:
                    score = score_trajectory(task.evaluator.id, task.session, task.target)
                    add_local_score(task, score)

        with FunctionRunner(log_set.privacy, self._job.concurrency, add_local_score) as runner:
            runner.callback(writer.flush_scores)
            self._send_requests(iter_requests(runner), log_set, scores_by_key, report_progress)
            runner.wait_for_calls()
        return self._store_results(log_set, scores_by_key)

    def _send_requests(
        self,
        requests: Iterator[EvaluateRequest],
        log_set: LogSet,
        scores_by_key: dict[str, list[Score]],
        report_progress: Callable[[int], None],
    ) -> None:
        @cache
        def get_client() -> EvaluateClient:
            from acreplay.evaluation.client import EvaluateClient

            job = self._job
            return EvaluateClient(job.create_aws_session(), job.concurrency, job.max_calls)

        def fetch_and_store_scores(client: EvaluateClient, request: EvaluateRequest) -> None:
            scores_by_key.update(results := client.fetch_scores(request))
            writer = ScoreWriter(log_set.privacy)
            writer.add_scores(request.evaluator.id, request.session, results)
            writer.flush_scores()
            report_progress(1)

        client = None
        with ThreadPoolExecutor(self._job.concurrency) as pool:
            pending_futures: set[Future[None]] = set()
            for request in requests:
                if len(pending_futures) >= self._job.concurrency:
                    completed_futures, pending_futures = wait(
                        pending_futures, return_when=FIRST_COMPLETED
                    )
                    for future in completed_futures:
                        future.result()
                client = get_client()
                pending_futures.add(pool.submit(fetch_and_store_scores, client, request))
            for future in pending_futures:
                future.result()
        if client:
            self.evaluation.calls = client.call_count
            self.evaluation.used_tokens = client.used_tokens

    def _store_results(
        self, log_set: LogSet, scores_by_key: dict[str, list[Score]]
    ) -> EvaluationPass:
        self.evaluation.scores = [
            score for scores in scores_by_key.values() for score in scores if not score.is_skipped
        ]
        self.warnings.merge_counts(log_set.warnings)
        self._evaluators = []  # A worker's result must not contain the functions.
        return self

    def _iter_tasks(
        self, log_set: LogSet, scores_by_key: dict[str, list[Score]]
    ) -> Iterator[_Task]:
        """Yield the required tasks, and add each target's stored scores to `scores_by_key`."""
        log_set.warnings.counts.clear()  # Planning and execution read the same events.
        functions = [e for e in self._evaluators if isinstance(e, FunctionEvaluator)]
        evaluators = [e for e in self._evaluators if isinstance(e, Evaluator)]
        for session in log_set.read_sessions(ended_only=True):
            turn_count = len(session.turns)
            session.turns = [turn for turn in session.turns if not turn.is_orphan]
            # A scenario whose session is outside the sample still counts as matched.
            references = self.ground_truth.get_references(session) if session.turns else {}
            if not is_sampled(
                log_set.privacy.get_recorded_session_id(session.id), self._job.sample
            ):
                continue
            self.orphan_count += turn_count - len(session.turns)
            if session.turns and functions:
                yield from self._iter_function_calls(functions, session, references, scores_by_key)
            if session.turns and evaluators:
                yield from self._iter_service_tasks(evaluators, session, references, scores_by_key)

    def _iter_function_calls(
        self,
        evaluators: list[FunctionEvaluator],
        session: Session,
        references: dict[str, Reference],
        scores_by_key: dict[str, list[Score]],
    ) -> Iterator[FunctionCall]:
        # After an edit is reverted, the function runs again to replace the newer scores.
        current_keys = set(select_current_keys(session.scores))
        turn_digests = list(map(compute_turn_digest, session.turns))
        for evaluator in evaluators:
            for call in iter_function_calls(evaluator, session, turn_digests, references):
                self.has_targets = True
                if (key := call.target.key) in current_keys:
                    scores_by_key[key] = [replace(s, cached=True) for s in session.scores[key]]
                else:
                    scores_by_key[key] = []
                    self.evaluation.local_calls += 1
                    yield call

    def _iter_service_tasks(
        self,
        evaluators: list[Evaluator],
        session: Session,
        references: dict[str, Reference],
        scores_by_key: dict[str, list[Score]],
    ) -> Iterator[EvaluateRequest | _TrajectoryMatch]:
        payload = SessionPayload(session.turns, self._job.telemetry_format)
        for evaluator in evaluators:
            targets = list(iter_targets(evaluator, session, payload, references))
            self.has_targets |= bool(targets)
            stored_scores = _find_stored_scores(
                evaluator, session, payload, references, [target.key for target in targets]
            )
            for target in targets:
                scores_by_key[target.key] = [
                    replace(score, cached=True, uses_ground_truth=bool(target.reference))
                    for score in stored_scores.get(target.key, ())
                ]
            unscored_targets = [target for target in targets if target.key not in stored_scores]
            if evaluator.matches_trajectory:
                self.evaluation.local_calls += len(unscored_targets)
                yield from (_TrajectoryMatch(evaluator, session, t) for t in unscored_targets)
            else:
                yield from build_requests(evaluator, session, payload, unscored_targets)
        if payload.truncation_notes:
            self.evaluation.cuts[session.id] = list(payload.truncation_notes)


def _find_stored_scores(
    evaluator: Evaluator,
    session: Session,
    payload: SessionPayload,
    references: dict[str, Reference],
    keys: list[str],
) -> dict[str, list[Score]]:
    """Return the stored scores of the targets that have `keys`, by key."""
    scores = {key: session.scores[key] for key in keys if key in session.scores}
    if session.scores and len(scores) < len(keys) and payload.runtime_keyed:
        targets = iter_targets(evaluator, session, payload.runtime_keyed, references)
        for key, target in zip(keys, targets, strict=True):
            if target.key in session.scores:
                scores.setdefault(key, session.scores[target.key])
    return scores
