"""Encodes a trace as a part of an Evaluate request, and measures it against the limits."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import msgspec
from msgspec import Struct

from acreplay.emitter.encodings.documents import build_documents
from acreplay.emitter.limits import MAX_EVALUATE_BYTES, MAX_EVALUATE_DOCUMENTS, MAX_JUDGE_TOKENS
from acreplay.emitter.truncation import truncate_item, truncate_text
from acreplay.model.telemetry import LogRecord, Trace
from acreplay.validation.span_parser import (
    JUDGED_KINDS,
    JudgedTexts,
    ParsedSpan,
    estimate_tokens,
    get_declared_kind,
    parse_spans,
)

_MAX_TOKENS = MAX_JUDGE_TOKENS - 20_000
"""The remainder is reserved for the evaluator's instructions, tool definitions and ground truth."""
_MAX_BYTES = MAX_EVALUATE_BYTES - 5_000_000
MAX_TEXT_LENGTH = 3 * _MAX_TOKENS
_encode_json = msgspec.json.Encoder().encode


class PayloadSize(Struct, frozen=True):
    """The size of some documents, in each unit that Evaluate limits."""

    document_count: int = 0
    byte_count: int = 0
    token_count: int = 0

    def __add__(self, other: PayloadSize) -> PayloadSize:
        return PayloadSize(
            self.document_count + other.document_count,
            self.byte_count + other.byte_count,
            self.token_count + other.token_count,
        )

    def __sub__(self, other: PayloadSize) -> PayloadSize:
        return self + PayloadSize(-other.document_count, -other.byte_count, -other.token_count)

    def is_within_limits(self) -> bool:
        is_within_request_limits = (
            self.document_count <= MAX_EVALUATE_DOCUMENTS and self.byte_count <= _MAX_BYTES
        )
        return is_within_request_limits and self.token_count <= _MAX_TOKENS


class PayloadPart:
    """The documents of a turn, or of a subset of its tool calls, as comma-separated JSON.

    `context_texts` are the judged texts that only the model calls in `trace` contain. If `trace`
    has more documents than a request allows, `data` is empty and `size` omits its bytes.
    """

    def __init__(
        self, trace: Trace, context_texts: Sequence[str], max_length: int | None = None
    ) -> None:
        if max_length:
            trace = Trace(
                trace.resource,
                [truncate_item(span, max_length) for span in trace.spans],
                [truncate_item(record, max_length) for record in trace.records],
            )
            context_texts = [truncate_text(text, max_length) for text in context_texts]
        judged_ids = {
            span.span_id
            for span in trace.spans
            if get_declared_kind({"attributes": span.attributes}) in JUDGED_KINDS
        }
        if (document_count := _count_documents(trace)) > MAX_EVALUATE_DOCUMENTS:
            documents, self.data = list(build_documents(_filter_spans(trace, judged_ids))), b""
        else:
            documents = list(build_documents(trace))
            self.data = _encode_json(documents)[1:-1]
        spans, _ = parse_spans([d for d in documents if d["spanId"] in judged_ids])
        self.context_texts = context_texts
        self.texts_by_span_id = {
            s.document["spanId"]: s.get_judged_texts() for s in spans if s.kind in JUDGED_KINDS
        }
        self.tool_span_ids = {
            _get_tool_call_id(s): s.document["spanId"] for s in spans if s.kind == "tool"
        }
        token_count = estimate_tokens([*map("".join, self.texts_by_span_id.values())])
        token_count += estimate_tokens(context_texts)
        self.size = PayloadSize(document_count, len(self.data) + 1, token_count)

    def predict_size(self, max_length: int, subset: Trace | None = None) -> PayloadSize:
        """Predict the size, without its bytes, after truncation to `max_length`.

        `subset` is a trace of some of the tool calls, without model calls. The prediction reads
        only the judged texts, so it takes a small fraction of the time of building a part.
        """
        texts: Iterable[JudgedTexts] = self.texts_by_span_id.values()
        document_count, context_texts = self.size.document_count, self.context_texts
        if subset:
            texts = filter(None, [self.texts_by_span_id.get(s.span_id) for s in subset.spans])
            document_count, context_texts = _count_documents(subset), ()
        token_count = estimate_tokens([_join_truncated(text, max_length) for text in texts])
        token_count += estimate_tokens([truncate_text(text, max_length) for text in context_texts])
        return PayloadSize(document_count, 0, token_count)


def _join_truncated(texts: JudgedTexts, max_length: int) -> str:
    tool_name, input_text, output_text = texts
    if not tool_name:
        input_text = truncate_text(input_text, max_length)
    elif len(input_text) > max_length:  # It is JSON, whose values are truncated separately.
        record = LogRecord("", "", "", 0, {}, [input_text])
        input_text = truncate_item(record, max_length).arguments[0]
    return tool_name + input_text + truncate_text(output_text, max_length)


def _get_tool_call_id(span: ParsedSpan) -> str:
    return str(span.attributes.get("gen_ai.tool.call.id", span.attributes.get("tool.id")))


def _count_documents(trace: Trace) -> int:
    return len(trace.spans) + len(trace.records)


def sum_sizes(parts: Iterable[PayloadPart]) -> PayloadSize:
    return sum((part.size for part in parts), PayloadSize())


def split_trace(trace: Trace, span_ids: list[str], chunk_size: int) -> Iterator[Trace]:
    """Yield a trace for each chunk of `span_ids`, with their ancestors and the root span."""
    span_indexes = {span.span_id: index for index, span in enumerate(trace.spans)}
    record_indexes: dict[str, list[int]] = {}
    for index, record in enumerate(trace.records):
        record_indexes.setdefault(record.span_id, []).append(index)
    for chunk in batched(span_ids, chunk_size, strict=False) if span_ids else [()]:
        selected_ids = {trace.spans[0].span_id}
        for span_id in chunk:
            while span_id not in selected_ids:
                selected_ids.add(span_id)
                span_id = trace.spans[span_indexes[span_id]].parent_id or span_id
        selected_records = [n for id in selected_ids for n in record_indexes.get(id, ())]
        yield Trace(
            trace.resource,
            [trace.spans[n] for n in sorted(span_indexes[id] for id in selected_ids)],
            [trace.records[n] for n in sorted(selected_records)],
        )


def _filter_spans(trace: Trace, selected_ids: set[str]) -> Trace:
    return Trace(
        trace.resource,
        [span for span in trace.spans if span.span_id in selected_ids],
        [record for record in trace.records if record.span_id in selected_ids],
    )
