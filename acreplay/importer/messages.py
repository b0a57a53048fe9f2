"""Leaves one copy of each row and of each model reply in a transcript, with its final usage.

Compaction repeats rows, a fork subagent's file starts with its parent's reply, and older CLIs
write one row per content block, of which only the last has the true output token count.
"""

from acreplay.importer.reader import ImportedRow, Transcript
from acreplay.model.frames import MessageBody


def deduplicate_rows(transcript: Transcript) -> None:
    """Remove repeated rows. A reply belongs to the main agent, or else the earliest subagent."""
    subagent_streams = [rows for rows in transcript.list_row_streams()[1:] if rows]
    subagent_streams.sort(key=lambda rows: rows[0].time)
    seen_rows: set[tuple[str, str | None]] = set()
    seen_uuids: set[str] = set()
    rows_by_message: dict[str, list[ImportedRow]] = {}
    for rows in (transcript.rows, *subagent_streams):
        retained_rows: list[ImportedRow] = []
        retained_by_message: dict[str, list[ImportedRow]] = {}
        for row in rows:
            is_repeated = (row.uuid, row.message_key) in seen_rows
            if key := row.message_key:
                is_repeated |= key in rows_by_message and key not in retained_by_message
                for earlier_row in retained_by_message.get(key, ()):
                    is_repeated |= row.blocks == earlier_row.blocks
                rows_by_message.setdefault(key, []).append(row)
            if is_repeated:
                continue
            if row.uuid:
                seen_rows.add((row.uuid, key))
                if row.uuid in seen_uuids:  # The fold skips a uuid that it has seen.
                    row.uuid = f"{row.uuid}#{key}"
                seen_uuids.add(row.uuid)
            if key:
                retained_by_message.setdefault(key, []).append(row)
            retained_rows.append(row)
        rows[:] = retained_rows
    writes_stop_reasons = any(row.type == "cost-state" for row in transcript.rows)
    for rows in rows_by_message.values():
        _set_final_usage(rows, writes_stop_reasons)


def _set_final_usage(rows: list[ImportedRow], writes_stop_reasons: bool) -> None:
    """Give all `rows` of one reply its highest usage and its stop reason, inferred if necessary."""
    bodies = [row.message for row in rows if row.message]
    first = bodies[0]
    if first.stop_reason and all(
        (body.stop_reason, body.usage) == (first.stop_reason, first.usage) for body in bodies[1:]
    ):
        return
    final_row = max(reversed(rows), key=lambda row: _get_output_tokens(row.message))
    usage = final_row.message.usage if final_row.message else None
    stop_reason = next((body.stop_reason for body in reversed(bodies) if body.stop_reason), None)
    is_interrupted = any(row.is_aborted_mid_stream for row in rows) or (
        writes_stop_reasons and _get_output_tokens(final_row.message) <= 1
    )
    if stop_reason is None and usage and not is_interrupted:
        has_tool_call = any(block.type == "tool_use" for row in rows for block in row.blocks)
        stop_reason = "tool_use" if has_tool_call else "end_turn"
    for row, body in zip(rows, bodies, strict=True):
        if body.stop_reason != stop_reason or body.usage != usage:
            usage_fields = final_row.parse_all_fields()["message"].get("usage")
            row.message_overrides = {"stop_reason": stop_reason, "usage": usage_fields}
            body.usage = usage


def _get_output_tokens(body: MessageBody | None) -> int:
    return body.usage.output_tokens or 0 if body and body.usage else -1
