"""The `add_score` function of the public API."""

import re
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from acreplay._util.arguments import (
    check_argument,
    create_argument_error,
    parse_log_path,
    translate_os_errors,
)
from acreplay._util.paths import StrPath
from acreplay.archive.client import ArchiveClient, ArchiveError
from acreplay.archive.location import ArchiveLocation
from acreplay.archive.scores import store_scores
from acreplay.archive.uploader import list_uploaded_recordings
from acreplay.emitter.masking import Privacy
from acreplay.errors import AcreplayError, LogError, SettingError
from acreplay.logset.filters import TurnFilter
from acreplay.logset.privacy import resolve_privacy
from acreplay.logset.reader import LogSet
from acreplay.logset.turn_search import TurnLocation, locate_turn
from acreplay.model.scores import Score
from acreplay.settings.variables import Settings

_MAX_NAME_LENGTH = 200
_MAX_EXPLANATION_LENGTH = 100_000


@translate_os_errors
def add_score(
    path: StrPath,
    *,
    turn_id: str | None,
    name: str,
    value: float,
    explanation: str | None = None,
    session: str | None = None,
) -> Score:
    """Attach feedback to a turn in the log, directory or `s3://` archive `path`, and return it.

    It replaces the turn's earlier feedback of the same `name`. If the turn's recording is being
    archived, the archive gets the score too. `session` is the turn's session id: it narrows the
    search, and suffices if the archive can't be listed. Raises `AcreplayError` unless the score
    was stored.
    """
    score = _build_score(turn_id, name, value, explanation)
    check_argument("session", session, str | None)
    key = f"feedback-{uuid.uuid7().hex}"
    if isinstance(source := parse_log_path("path", path), Path):
        return _add_to_log(source, key, score, session)
    return _add_to_archive(source, key, score, session)


def _build_score(turn_id: object, name: object, value: object, explanation: object) -> Score:
    if not (isinstance(turn_id, str) and re.fullmatch("[0-9a-f]{32}", turn_id)):
        raise create_argument_error(
            "turn_id", turn_id, "32 hexadecimal digits, such as client.last_turn_id after a result"
        )
    if not (
        isinstance(name, str)
        and name.strip()
        and name.isprintable()
        and len(name) <= _MAX_NAME_LENGTH
    ):
        raise create_argument_error("name", name, f"1 to {_MAX_NAME_LENGTH} printable characters")
    if not (isinstance(value, int | float) and abs(value) <= sys.float_info.max):
        raise create_argument_error("value", value, "a finite number or a bool")
    if not isinstance(explanation, str | None) or len(explanation or "") > _MAX_EXPLANATION_LENGTH:
        raise SettingError(
            "Invalid explanation: expected None, or a str of at most "
            f"{_MAX_EXPLANATION_LENGTH:,} characters."
        )
    return Score(
        evaluator=name,
        turn_id=turn_id,
        subject=f"turn {turn_id[:8]}",
        value=float(value),
        explanation=explanation and explanation.encode(errors="replace").decode(),
        source="feedback",
    )


def _require_turn(path: StrPath, score: Score, session: str | None) -> TurnLocation:
    log_set = LogSet([path], TurnFilter.from_arguments(session), strict_settings=False)
    if location := locate_turn(log_set, str(score.turn_id)):
        return location
    for error in log_set.warnings.unreadable.values():
        raise LogError(f"Turn {score.turn_id} was not found, and a log is unreadable. {error}")
    raise AcreplayError(
        f"{path} has no turn {score.turn_id}. Pass the log or archive that recorded the turn."
    )


def _add_to_log(path: Path, key: str, score: Score, session: str | None) -> Score:
    location = _require_turn(path, score, session)
    score = replace(score, session_id=location.session_id)
    try:
        with location.member.open_log() as log:
            log.store_scores(score.evaluator, score.session_id, {key: [score]})
    finally:  # The archive outlives the log, so it gets the score even if the log is locked.
        if upload := list_uploaded_recordings().get(location.recording_uid):
            _upload_score(upload.location, upload.privacy, key, score)
        elif url := Settings(strict=False).archive:
            _upload_score(ArchiveLocation.from_url(url), None, key, score)
    return score


def _add_to_archive(url: str, key: str, score: Score, session: str | None) -> Score:
    """This process's logs come first: they need no read permission, and are never behind."""
    archive = ArchiveLocation.from_url(url)
    uploads = {
        uid: upload
        for uid, upload in list_uploaded_recordings().items()
        if upload.location == archive
    }
    for db in dict.fromkeys(upload.db for upload in reversed(uploads.values())):
        location = None
        with suppress(AcreplayError):  # The archive is searched instead.
            location = _require_turn(db, score, None)
        if location and (upload := uploads.get(location.recording_uid)):
            score = replace(score, session_id=location.session_id)
            return _upload_score(archive, upload.privacy, key, score)
    try:
        session = _require_turn(url, score, session).session_id
    except ArchiveError as error:
        if error.code != "AccessDenied":
            raise
        if not session:
            raise ArchiveError(
                f"{error} With only s3:PutObject, pass the turn's session id as session=.",
                error.code,
            ) from None
    return _upload_score(archive, None, key, replace(score, session_id=session))


def _upload_score(
    archive: ArchiveLocation, privacy: Privacy | None, key: str, score: Score
) -> Score:
    score = (privacy or resolve_privacy(None, strict=False)).mask_score(score)
    client = ArchiveClient(archive, timeout=10.0, retry_timeout=5.0)
    store_scores(client, score.evaluator, score.session_id, {key: [score]})
    return score
