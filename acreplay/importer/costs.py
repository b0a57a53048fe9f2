"""Prices a transcript's model calls, by its `cost-state` totals or else by list prices.

A `cost-state` row has the CLI's running totals by model, and is written when a connection starts or
ends. The increase between two rows is divided among the calls that it covers.
"""

from bisect import bisect_left
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from acreplay.emitter.fold.charges import (
    NO_USAGE,
    Charge,
    ChargeSplit,
    assign_parts,
    build_total_charge,
    merge_charges,
)
from acreplay.emitter.fold.cost_allocation import subtract_model_usage
from acreplay.importer.pricing import estimate_cost, is_bedrock_model
from acreplay.importer.reader import ImportedRow, Transcript
from acreplay.importer.runs import is_compact_command
from acreplay.model.usage_frames import ModelUsage, TokenCounts

_get_time = attrgetter("time")


@dataclass(slots=True)
class ReplyCharge:
    """A charge that is reported together with the reply `message_key`.

    For a `/compact` that no reply follows on its connection, the key is the command's uuid.
    """

    message_key: str
    time: int
    charge: Charge
    tokens: TokenCounts | None = None
    """The response's usage. None for usage that only the totals contain."""
    is_partial: bool = False
    """True if the reply was interrupted or replaces another, so that its usage is too low."""


def compute_charges(transcript: Transcript) -> dict[str, list[ReplyCharge]]:
    """Return charges by message key. `sum_charges` estimates those that have no cost."""
    items = _list_reply_charges(transcript)
    if items:
        items = sorted(_list_side_call_charges(transcript, items) + items, key=_get_time)
        items += _apply_cost_states(transcript.rows, items)
    items_by_message: dict[str, list[ReplyCharge]] = {}
    for item in items:
        items_by_message.setdefault(item.message_key, []).append(item)
    return items_by_message


def sum_charges(items: list[ReplyCharge]) -> dict[str, ModelUsage]:
    """Return the `model_usage_since_last_result` of a result that reports `items`."""
    for item in items:
        if (charge := item.charge).cost_usd is None and item.tokens:
            charge.cost_usd = estimate_cost(charge.model, item.tokens, item.time)
            charge.is_estimate = True
    return {
        total.model or "unknown": ModelUsage(
            (usage := total.usage).input_tokens
            - usage.cache_read_tokens
            - usage.cache_write_tokens,
            usage.output_tokens or 0,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            total.cost_usd,
            cache_write_1h_tokens=total.cache_write_1h_tokens,
            web_search_requests=total.web_search_count,
            canonical_model=total.canonical_model,
            provider="bedrock" if is_bedrock_model(total.model or "") else None,
            cost_basis="estimate" if total.is_estimate else None,
        )
        for total in merge_charges([item.charge for item in items])
    }


def _list_reply_charges(transcript: Transcript) -> list[ReplyCharge]:
    replies = [row for row in transcript.list_all_rows() if row.message_key]
    partial_keys = {r.message_key for r in replies if r.is_aborted_mid_stream or r.supersedes_uuids}
    items = []
    for key, row in {str(row.message_key): row for row in replies}.items():
        if (body := row.message) and body.usage and body.usage.input_tokens is not None:
            for tokens in (body.usage, *body.usage.list_separate_iterations()):
                charge = _build_charge(tokens.model or body.model, tokens)
                items.append(ReplyCharge(key, row.time, charge, tokens, key in partial_keys))
    return sorted(items, key=_get_time)


def _list_side_call_charges(
    transcript: Transcript, replies: list[ReplyCharge]
) -> list[ReplyCharge]:
    """Return the charges of the CLI's internal calls, each reported with the next of `replies`.

    A `/compact` that ends its connection counts as a reply.
    """
    if not transcript.side_call_rows:
        return []
    rows, reply_keys = transcript.rows, {reply.message_key for reply in replies}
    end_indexes = [index for index, row in enumerate(rows) if row.type == "cost-state"]
    commands = [
        ReplyCharge(key, max(map(_get_time, rows[start:end])), replies[-1].charge)
        for start, end in pairwise([0, *end_indexes])
        if (key := _find_compaction_owner(rows[start:end])) and key not in reply_keys
    ]
    replies = sorted(replies + commands, key=_get_time)
    model, items = None, []
    for row in transcript.side_call_rows:
        if (attachment := row.attachment) and attachment.sent:
            model = attachment.sent.model
        if attachment and attachment.came and (tokens := attachment.came.usage):
            reply = replies[bisect_left(replies, row.time, hi=len(replies) - 1, key=_get_time)]
            charge = _build_charge(model or reply.charge.model, tokens)
            items.append(ReplyCharge(reply.message_key, row.time, charge, tokens))
    return items


def _build_charge(model: str | None, tokens: TokenCounts) -> Charge:
    usage = tokens.to_usage(final=True) or NO_USAGE
    return Charge(model, usage, tokens.cache_write_1h_tokens, tokens.web_search_count)


def _apply_cost_states(rows: list[ImportedRow], items: list[ReplyCharge]) -> list[ReplyCharge]:
    """Set the cost of the `items` that a total covers, and return the unexplained usage."""
    pending, remainders = deque(items), []
    previous_totals: dict[str, ModelUsage] | None = None
    last_covered: ReplyCharge | None = None
    # A fork's transcript has its first prompt's `enqueue` row before the history that it copied.
    first_row = next((row for row in rows if row.message or row.operation == "enqueue"), None)
    connection_start = first_row.time if first_row else 0
    start_index = 0
    for index, row in enumerate(rows):
        if (totals := row.model_usage) is None or row.type != "cost-state":
            continue
        # The first totals of a fork are its source's, and cover only that history.
        is_inherited = previous_totals is None and items[0].time < connection_start
        next_times = (rows[i].time for i in range(index, len(rows)) if rows[i].message)
        end = connection_start if is_inherited else next(next_times, 1 << 63)
        splits = list(map(ChargeSplit, _subtract_totals(totals, previous_totals or {})))
        previous_totals, candidates = totals, []
        while splits and pending and pending[0].time < end:
            candidates.append(pending.popleft())
        covered = _distribute_totals(splits, candidates)
        last_covered = covered[-1] if covered else last_covered
        owner = next((item for item in covered if item.is_partial), last_covered)
        owner_key = _find_compaction_owner(rows[start_index:index]) or (owner and owner.message_key)
        start_index = index
        if owner_key and not is_inherited:
            remainders += [
                ReplyCharge(owner_key, row.time, split.remainder)
                for split in splits
                if split.remainder.usage != NO_USAGE
            ]
    return remainders


def _find_compaction_owner(rows: list[ImportedRow]) -> str | None:
    """Return the key of the reply after the last compaction in `rows`, or else of its command."""
    owner_key = None
    for row in reversed(rows):
        if row.subtype == "compact_boundary":
            return owner_key
        if row.message_key:
            owner_key = row.message_key
        elif owner_key is None and is_compact_command(row):
            owner_key = row.uuid
    return None


def _subtract_totals(
    totals: dict[str, ModelUsage], previous_totals: dict[str, ModelUsage]
) -> list[Charge]:
    """Return the increase by model. Totals that decreased were reset, so all of them are new."""
    if any(
        totals.get(model, ModelUsage()).output_tokens < total.output_tokens
        for model, total in previous_totals.items()
    ):
        previous_totals = {}
    increases = [
        build_total_charge(model, subtract_model_usage(total, previous_totals.get(model)))
        for model, total in totals.items()
    ]
    return [increase for increase in increases if increase.usage != NO_USAGE]


def _distribute_totals(splits: list[ChargeSplit], items: list[ReplyCharge]) -> list[ReplyCharge]:
    """Price and return the `items` that `splits` cover."""
    # The latest come first, because a connection that crashed earlier wrote no totals.
    uncovered = set(assign_parts(splits, [item.charge for item in reversed(items)]))
    for split in splits:
        split.distribute_cost()
        for part in split.parts:
            part.model, part.canonical_model = split.total.model, split.total.canonical_model
            part.is_estimate = split.total.is_estimate
    return [item for item in items if item.charge not in uncovered]
