"""CloudWatch embedded metric format (EMF)."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from acreplay.model.telemetry import Metric, MetricPoints, Resource

NAMESPACE = "bedrock-agentcore"
_MAX_VALUES_PER_METRIC = 100
_MAX_DIMENSION_LENGTH = 1024
_UNITS = {"Count": "Count", "s": "Seconds", "ms": "Milliseconds"}
_UNPRINTABLE = re.compile(r"[^ -~]")


def build_emf_events(points: MetricPoints, resource: Resource) -> Iterator[dict[str, Any]]:
    """Yield one EMF event for `points`, or several if a metric exceeds the value limit."""
    dimension_names, common_fields = _build_common_fields(resource, *points.dimensions.items())
    max_value_count = max(
        [1, *[len(samples) for metric, samples in points.values.items() if not metric.is_counter]]
    )
    for start_index in range(0, max_value_count, _MAX_VALUES_PER_METRIC):
        values: dict[Metric, Any] = {}
        for metric, samples in points.values.items():
            if metric.is_counter and start_index == 0:
                values[metric] = sum(samples)
            elif not metric.is_counter and len(samples) > start_index:
                values[metric] = samples[start_index : start_index + _MAX_VALUES_PER_METRIC]
        directive = {
            "Namespace": NAMESPACE,
            "Dimensions": [dimension_names],
            "Metrics": [*map(_build_metric_definition, values)],
        }
        yield {
            "_aws": {"Timestamp": points.time // 1_000_000, "CloudWatchMetrics": [directive]},
            "Version": "1",
            **common_fields,
            **{metric.name: value for metric, value in values.items()},
        }


@lru_cache(maxsize=256)
def _build_common_fields(
    resource: Resource, *dimensions: tuple[str, Any]
) -> tuple[list[str], dict[str, Any]]:
    """Return the names of `dimensions`, and the fields of both arguments."""
    fields = {f"otel.resource.{name}": value for name, value in resource.items}
    fields |= {name: _sanitize_dimension_value(value) for name, value in dimensions}
    return [name for name, _ in dimensions], fields


@cache
def _build_metric_definition(metric: Metric) -> dict[str, str]:
    unit = _UNITS.get(metric.unit)
    return {"Name": metric.name, "Unit": unit} if unit else {"Name": metric.name}


def _sanitize_dimension_value(value: object) -> str:
    """Convert `value` to what EMF requires: non-blank printable ASCII with no leading colon."""
    text = _UNPRINTABLE.sub("_", str(value)[:_MAX_DIMENSION_LENGTH]).strip().lstrip(":")
    return text or "_"
