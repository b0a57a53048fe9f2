"""Calls evaluator functions on the targets of a session, and converts their results to scores."""

import hashlib
import inspect
import math
import pickle
import reprlib
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from acreplay.emitter.masking import Privacy
from acreplay.evaluation.functions import FunctionEvaluator, format_exception
from acreplay.evaluation.ground_truth import Reference
from acreplay.evaluation.requests import EvaluationTarget, list_all_tool_calls
from acreplay.logset.reader import Session
from acreplay.model.events import encode_json
from acreplay.model.scores import Score
from acreplay.model.turns import Turn

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

_MAX_TEXT_LENGTH = 10_000


class SessionTurns(list[Turn]):
    """The argument of a session-level function: the turns in order, with the session's `id`."""

    @property
    def id(self) -> str:
        return self[0].session_id

    @property
    def turns(self) -> list[Turn]:
        return self


class _FunctionResult(msgspec.Struct, forbid_unknown_fields=True):
    value: Any = None
    label: str | None = None
    explanation: str | None = None
    higher_is_better: bool | None = None


@dataclass(slots=True)
class FunctionCall:
    evaluator: FunctionEvaluator
    session: Session
    target: EvaluationTarget
    """Its `reference` contains the function's ground truth arguments."""
    argument: object


def iter_function_calls(
    evaluator: FunctionEvaluator,
    session: Session,
    turn_digests: list[bytes],
    references: dict[str, Reference],
) -> Iterator[FunctionCall]:
    """Yield a call for each target that has the ground truth that `evaluator` requires."""
    parameters = evaluator.ground_truth_parameters
    is_session_level = evaluator.level == "SESSION"
    is_tool_level = evaluator.level == "TOOL_CALL"
    for index, turn in [(0, None)] if is_session_level else enumerate(session.turns):
        available = _convert_reference(references.get(turn.id if turn else "", {}))
        if any(is_required and name not in available for name, is_required in parameters.items()):
            continue
        arguments = {name: available[name] for name in parameters if name in available}
        digest = turn_digests[index] if turn else b"".join(turn_digests)
        for tool in list_all_tool_calls(turn) if turn and is_tool_level else [None]:
            fields = [
                evaluator.id,
                evaluator.level,
                evaluator.revision,
                tool and tool.id,
                arguments,
            ]
            key = hashlib.sha256(digest + encode_json(fields)).hexdigest()[:32]
            target = EvaluationTarget(key, index, arguments, turn, tool)
            yield FunctionCall(
                evaluator, session, target, tool or turn or SessionTurns(session.turns)
            )


def compute_turn_digest(turn: Turn) -> bytes:
    return hashlib.sha256(encode_json(turn)).digest()


def _convert_reference(reference: Reference) -> dict[str, Any]:
    """Return the fields of `reference` as plain values, by parameter name."""
    arguments: dict[str, Any] = {}
    if response := reference.get("expectedResponse"):
        arguments["expected_response"] = response["text"]
    if assertions := reference.get("assertions"):
        arguments["assertions"] = [assertion["text"] for assertion in assertions]
    if trajectory := reference.get("expectedTrajectory"):
        arguments["expected_trajectory"] = trajectory["toolNames"]
    return arguments


class FunctionRunner(ExitStack):
    """Runs functions in the calling thread, and up to `concurrency` coroutines in another.

    The other thread has its own event loop, because the caller's loop, if any, is blocked.
    `handle_score` is always called in the calling thread.
    """

    def __init__(
        self,
        privacy: Privacy,
        concurrency: int,
        handle_score: Callable[[FunctionCall, Score], None],
    ) -> None:
        super().__init__()
        self._privacy = privacy
        self._concurrency = concurrency
        self._handle_score = handle_score
        self._pending_calls: dict[Future[object], FunctionCall] = {}

    @cached_property
    def _portal(self) -> BlockingPortal:
        from anyio.from_thread import start_blocking_portal

        return self.enter_context(start_blocking_portal())

    def submit_call(self, call: FunctionCall) -> None:
        # Each call gets its own copy, so that a mutation affects no other call.
        argument, keywords = pickle.loads(pickle.dumps((call.argument, call.target.reference)))
        try:
            result = call.evaluator.function(argument, **keywords)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            result = _RaisedError(error)
        if inspect.isawaitable(result):
            self.wait_for_calls(self._concurrency - 1)
            self._pending_calls[self._portal.start_task_soon(_await_result, result)] = call
        else:
            self._handle_score(call, self._build_score(call, result))

    def wait_for_calls(self, max_pending_count: int = 0) -> None:
        while len(self._pending_calls) > max_pending_count:
            for future in wait(self._pending_calls, return_when=FIRST_COMPLETED).done:
                call = self._pending_calls.pop(future)
                self._handle_score(call, self._build_score(call, future.result()))

    def _build_score(self, call: FunctionCall, result: object) -> Score:
        score = _convert_result(result)
        return replace(
            call.target.create_score(call.evaluator.id, call.session.id),
            source="local",
            value=score.value,
            higher_is_better=score.higher_is_better,
            label=self._sanitize_text(score.label),
            explanation=self._sanitize_text(score.explanation),
            error=self._sanitize_text(score.error),
        )

    def _sanitize_text(self, text: str | None) -> str | None:
        """Mask `text`, which may quote the function's own credentials, and limit its length."""
        if not text:
            return None
        text = self._privacy.mask_text(text.encode(errors="replace").decode())
        if len(text) <= _MAX_TEXT_LENGTH:
            return text
        return f"{text[: _MAX_TEXT_LENGTH // 2]}…{text[-_MAX_TEXT_LENGTH // 2 :]}"


@dataclass
class _RaisedError:
    error: BaseException


async def _await_result(awaitable: Awaitable[object]) -> object:
    try:
        return await awaitable
    except BaseException as error:  # Also `SystemExit`, which would stop the event loop.
        return _RaisedError(error)


def _convert_result(result: object) -> Score:
    if isinstance(result, _RaisedError):
        return Score(error=format_exception(result.error))
    if isinstance(result, Score) and result.error:
        return Score(error=str(result.error))
    try:
        if isinstance(result, Score | dict):
            fields = msgspec.convert(result, _FunctionResult, from_attributes=True)
        else:
            fields = _FunctionResult(result)
        value = None if fields.value is None else _convert_number(fields.value)
    except Exception as error:
        return Score(
            error=f"The function returned {reprlib.repr(result)} ({error}): expected a bool, "
            "a finite number, an acreplay.Score or None."
        )
    return Score(
        value=value,
        label=fields.label,
        explanation=fields.explanation,
        higher_is_better=fields.higher_is_better,
    )


def _convert_number(value: Any) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__"):
        raise TypeError(f"a value of type {type(value).__name__}")
    if not math.isfinite(value):
        raise ValueError("not finite")
    return float(value)
