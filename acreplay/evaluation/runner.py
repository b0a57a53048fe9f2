"""Scores the sessions in logs, requesting only the scores that are not already stored."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from acreplay._util.arguments import (
    check_argument,
    create_argument_error,
    parse_path,
    translate_os_errors,
)
from acreplay._util.formatting import format_count
from acreplay._util.paths import StrPath
from acreplay.emitter.dialects import TelemetryFormat
from acreplay.emitter.masking import Privacy
from acreplay.emitter.runtime import Runtime
from acreplay.errors import AcreplayError
from acreplay.evaluation.evaluators import DEFAULT_EVALUATORS, Evaluator
from acreplay.evaluation.functions import FunctionEvaluator
from acreplay.evaluation.ground_truth import GroundTruth
from acreplay.evaluation.partition import EvaluationJob, EvaluationPass
from acreplay.evaluation.selection import EvaluatorArgument, EvaluatorSelection, parse_evaluators
from acreplay.logset.cluster import Cluster, connect_cluster, resolve_paths
from acreplay.logset.filters import TurnFilter, WhereArgument
from acreplay.logset.members import Member
from acreplay.logset.reader import LogSet
from acreplay.model.scores import Evaluation
from acreplay.settings.choices import Dialect, Layout
from acreplay.settings.times import TimeArgument
from acreplay.settings.variables import Settings

MAX_CONCURRENCY = 64

logger = logging.getLogger("acreplay")


@translate_os_errors
def evaluate(
    *paths: StrPath,
    evaluators: EvaluatorArgument | Sequence[EvaluatorArgument] = (),
    ground_truth: StrPath | None = None,
    region: str | None = None,
    session: str | Sequence[str] | None = None,
    since: TimeArgument = None,
    until: TimeArgument = None,
    where: WhereArgument = None,
    dialect: Dialect | None = None,
    layout: Layout | None = None,
    runtime_arn: str | None = None,
    privacy: Privacy | None = None,
    concurrency: int = 4,
    dry_run: bool = False,
    sample: float = 1.0,
    max_calls: int | None = None,
    scheduler: str | None = None,
) -> Evaluation:
    """Score recorded sessions with functions and AgentCore Evaluations. Check `failures`.

    `evaluators` contains AgentCore's names or ids, and functions of a `turn`, a `session` or a
    `tool_call`. `sample` is the fraction of the sessions to score. If more than `max_calls` service
    calls are required, `AcreplayError` is raised before the first.

    `dialect`, `layout` and `runtime_arn` default to their `ACREPLAY_*` variables. If a log is
    unreadable, `IncompleteReadError` is raised after the others have been scored. `scheduler` is
    the address of a Dask scheduler whose workers make the calls.
    """
    check_argument("region", region, str | None)
    check_argument("runtime_arn", runtime_arn, str | None)
    check_argument("dry_run", dry_run, bool)
    if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
        expected = f"an integer from 1 to {MAX_CONCURRENCY}"
        raise create_argument_error("concurrency", concurrency, expected)
    settings = Settings()
    runtime = Runtime.parse_arn(arn) if (arn := runtime_arn or settings.runtime_arn) else None
    job = EvaluationJob(
        TelemetryFormat(dialect or settings.dialect, layout or settings.layout, runtime),
        parse_evaluators(evaluators),
        ground_truth=parse_path("ground_truth", ground_truth) if ground_truth else None,
        region=region,
        concurrency=concurrency,
        sample=sample,
        max_calls=max_calls,
    )
    log_set = LogSet(paths, TurnFilter.from_arguments(session, since, until, where), privacy)
    log_set = resolve_paths(log_set) if scheduler else log_set
    with connect_cluster(scheduler) as cluster:
        runner = EvaluationRunner(log_set, job, cluster)
        evaluation = runner.plan_calls()
        if not dry_run:
            evaluation = runner.execute_plan(evaluation)
    for note in evaluation.notes:
        logger.warning("acreplay: %s", note)
    log_set.require_complete(evaluation)
    return evaluation


class EvaluationRunner:
    """Plans and executes `job`. It reads the logs twice, so input errors precede any billing."""

    def __init__(self, log_set: LogSet, job: EvaluationJob, cluster: Cluster | None = None) -> None:
        if type(job.sample) is bool or not (
            isinstance(job.sample, int | float) and 0 < job.sample <= 1
        ):
            raise create_argument_error("sample", job.sample, "a fraction above 0 and up to 1")
        if job.max_calls is not None and (type(job.max_calls) is not int or job.max_calls < 0):
            raise create_argument_error("max_calls", job.max_calls, "a non-negative integer")
        self._cluster = cluster
        self._planned_call_counts: list[int] = []
        self._partitions: list[LogSet] = []
        self._log_set = log_set
        self._job = replace(job, evaluators=())  # Workers get the resolved evaluators.
        self._ground_truth = GroundTruth(job.ground_truth, log_set.privacy)
        self.has_targets = False
        """Whether `plan_calls` found a session, turn or tool call for any evaluator."""
        self._score_members: set[Member] = set()
        get_aws_session = cache(job.create_aws_session)
        has_trajectory = any(
            s.expected_trajectory is not None for s in self._ground_truth.scenarios
        )
        names = job.evaluators or [
            *DEFAULT_EVALUATORS,
            *["TrajectoryInOrderMatch"] * has_trajectory,
        ]
        selection = EvaluatorSelection()
        for name in names:
            selection.add_evaluator(name)
        self.threshold_evaluator_ids = list(map(selection.add_evaluator, job.threshold_evaluators))
        self._evaluators = selection.find_evaluators(get_aws_session)
        for evaluator in self._evaluators:
            if isinstance(evaluator, FunctionEvaluator):
                for name, is_required in evaluator.ground_truth_parameters.items():
                    if is_required and not job.ground_truth:
                        raise AcreplayError(
                            f"{evaluator.id} has the parameter {name}. Pass --ground-truth FILE."
                        )
            elif evaluator.matches_trajectory and not has_trajectory:
                raise AcreplayError(
                    f"{evaluator.id} requires an expected_trajectory. Pass --ground-truth FILE."
                )
        if cluster:
            self._evaluators = [
                e.serialize_for_workers() if isinstance(e, FunctionEvaluator) else e
                for e in self._evaluators
            ]

    @property
    def is_ground_truth_unmatched(self) -> bool:
        """Whether there is ground truth, and `plan_calls` matched none of it to a session."""
        return self._ground_truth.is_unmatched

    def _create_pass(self, partition_index: int | None = None) -> EvaluationPass:
        job = self._job
        if partition_index is not None and job.max_calls is not None and self._planned_call_counts:
            job = replace(job, max_calls=self._planned_call_counts[partition_index])
        return EvaluationPass(job, self._evaluators, self._ground_truth)

    def plan_calls(self) -> Evaluation:
        """Return a dry run's result: the request count, token estimate and stored scores."""
        if self._cluster:
            self._cluster.require_readable(self._log_set)
            self._partitions = self._cluster.split_partitions(self._log_set)
            passes = list(self._map_partitions(self._cluster, EvaluationPass.plan_calls))
        else:
            passes = [self._create_pass().plan_calls(self._log_set)]
        self._planned_call_counts = [result.evaluation.calls for result in passes]
        plan = self._merge_passes(passes, Evaluation(dry_run=True))
        # A scenario's session may be outside the filter, or in an unreadable log.
        if self._log_set.turn_filter.is_unfiltered and not self._log_set.warnings.unreadable:
            self._ground_truth.require_all_used()
        if self._job.sample < 1 and not self.has_targets:
            plan.notes.append(f"The sample of {self._job.sample:g} contains no session to score.")
        return plan

    def execute_plan(
        self, plan: Evaluation, report_progress: Callable[[int], None] = lambda _: None
    ) -> Evaluation:
        """Make the calls that `plan_calls` counted in `plan`."""
        if self._job.max_calls is not None and plan.calls > self._job.max_calls:
            raise AcreplayError(
                f"The evaluation requires {format_count(plan.calls, 'call')}, but --max-calls is "
                f"{self._job.max_calls}. No call was made. Raise the limit, or select less with "
                "--sample, --since or --evaluator."
            )
        if not (plan.calls or plan.local_calls):
            return self._note_missing_scores(Evaluation(scores=plan.scores, notes=plan.notes))
        for member in self._score_members:  # An unstored score would be billed again.
            with member.open_log() as log:
                log.require_writable()
        if self._cluster:
            passes = []
            for result in self._map_partitions(self._cluster, EvaluationPass.execute_calls):
                passes.append(result)
                report_progress(result.evaluation.calls + result.evaluation.local_calls)
        else:
            passes = [self._create_pass().execute_calls(self._log_set, report_progress)]
            for evaluator in self._evaluators:
                if isinstance(evaluator, FunctionEvaluator):
                    evaluator.ignore_state_changes()
        evaluation = self._merge_passes(passes, Evaluation(estimated_tokens=plan.estimated_tokens))
        if (count := sum(score.cached for score in evaluation.scores) - len(plan.scores)) > 0:
            evaluation.notes.append(
                f"Another run, or a worker that ended, stored {format_count(count, 'score')} "
                "meanwhile. Its calls are not counted here, and some may have been repeated."
            )
        return self._note_missing_scores(evaluation)

    def _map_partitions(
        self, cluster: Cluster, run_pass: Callable[[EvaluationPass, LogSet], EvaluationPass]
    ) -> Iterator[EvaluationPass]:
        submit = cluster.executor.submit
        futures = [
            submit(run_pass, self._create_pass(index), part)
            for index, part in enumerate(self._partitions)
        ]
        return (future.result() for future in futures)

    def _merge_passes(self, passes: list[EvaluationPass], evaluation: Evaluation) -> Evaluation:
        self._log_set.warnings.counts.clear()
        for result in passes:
            evaluation.scores += result.evaluation.scores
            evaluation.calls += result.evaluation.calls
            evaluation.local_calls += result.evaluation.local_calls
            evaluation.estimated_tokens += result.evaluation.estimated_tokens
            evaluation.used_tokens += result.evaluation.used_tokens
            evaluation.cuts |= result.evaluation.cuts
            self.has_targets |= result.has_targets
            self._score_members |= result.score_members
            self._ground_truth.merge_usage(result.ground_truth)
            self._log_set.warnings.merge_counts(result.warnings)
        if orphan_count := sum(result.orphan_count for result in passes):
            evaluation.notes.append(
                f"Omitted {format_count(orphan_count, 'orphan turn')}: "
                "model calls without a known prompt or parent are not evaluated."
            )
        evaluation.notes += self._log_set.warnings.format_lines()
        evaluation.notes += self._ground_truth.format_unused_scenarios()
        return evaluation

    def _note_missing_scores(self, evaluation: Evaluation) -> Evaluation:
        """Add a note to `evaluation` for each evaluator that has neither a score nor an error."""
        scored_ids = {score.evaluator for score in evaluation.scores}
        for evaluator in self._evaluators:
            if evaluator.id not in scored_ids:
                reason = "The selected sessions have no target for it."
                if not isinstance(evaluator, Evaluator):
                    reason = "It had no target, or returned None for each."
                elif evaluator.may_evaluate_skills:
                    reason = "A skill evaluator scores only the tool calls that load a skill."
                evaluation.notes.append(f"{evaluator.id} scored nothing. {reason}")
        return evaluation
