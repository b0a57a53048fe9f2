"""Estimates the cost of a model call from the list prices that genai-prices bundles."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from operator import mul
from typing import TYPE_CHECKING, NamedTuple

from acreplay.model.usage_frames import TokenCounts

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice


class _Tier(NamedTuple):
    """The USD prices of calls with at least `min_tokens` input tokens."""

    min_tokens: int
    request_price: Decimal
    unit_prices: list[Decimal]
    """The price of each of `_UNIT_USAGES`."""


_UNIT_USAGES = (
    {"input_tokens": 1},
    {"output_tokens": 1},
    {"input_tokens": 1, "cache_read_tokens": 1},
    {"input_tokens": 1, "cache_write_tokens": 1},
    {"input_tokens": 1, "cache_write_tokens": 1, "cache_write_1h_tokens": 1},
    {"web_searches": 1},
)
_TIERS_BY_PRICE_ID: dict[int, list[_Tier]] = {}
"""`ModelPrice` is unhashable. The ids are stable, because genai-prices retains its instances."""


def estimate_cost(model: str | None, tokens: TokenCounts, time_ns: int) -> float | None:
    """Return the USD price of one call at `time_ns`, or None if `model` has no known price.

    `tokens.list_separate_iterations()` is excluded: price each of them with its own model.
    """
    usage = tokens.to_usage(final=True)
    if not model or usage is None or (model_info := _find_model_info(model)) is None:
        return None
    cache_write_1h_tokens = min(tokens.cache_write_1h_tokens, usage.cache_write_tokens)
    counts = (
        usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        usage.output_tokens or 0,
        usage.cache_read_tokens,
        usage.cache_write_tokens - cache_write_1h_tokens,
        cache_write_1h_tokens,
        tokens.web_search_count,
    )
    if min(counts) < 0:
        return None
    prices = model_info.get_prices(datetime.fromtimestamp(time_ns / 1e9, UTC))
    if id(prices) not in _TIERS_BY_PRICE_ID:
        _TIERS_BY_PRICE_ID[id(prices)] = _compute_tiers(prices)
    tier = next(t for t in _TIERS_BY_PRICE_ID[id(prices)] if usage.input_tokens >= t.min_tokens)
    return float(tier.request_price + sum(map(mul, counts, tier.unit_prices, strict=True)))


def is_bedrock_model(model: str) -> bool:
    return "anthropic." in model or ":bedrock:" in model


def _compute_tiers(prices: ModelPrice) -> list[_Tier]:
    """Return the tiers of `prices`, highest first. `calc_price` is too slow to run per call."""
    from genai_prices import Usage
    from genai_prices.types import TieredPrices

    def compute_price(base_tokens: int, increments: Mapping[str, int]) -> Decimal:
        counts = dict.fromkeys(chain(*_UNIT_USAGES), 0) | dict(increments)
        counts["input_tokens"] += base_tokens
        return prices.calc_price(Usage(**counts))["total_price"]

    tiered_prices = [price for price in vars(prices).values() if isinstance(price, TieredPrices)]
    thresholds = {tier.start + 1 for price in tiered_prices for tier in price.tiers}
    tiers = []
    for min_tokens in sorted({0, *thresholds}, reverse=True):
        base_price = compute_price(min_tokens, {})
        unit_prices = [compute_price(min_tokens, unit) - base_price for unit in _UNIT_USAGES]
        tiers.append(_Tier(min_tokens, base_price - min_tokens * unit_prices[0], unit_prices))
    return tiers


@lru_cache(maxsize=256)
def _find_model_info(model: str) -> ModelInfo | None:
    # The import takes 0.5 s. A new snapshot ignores prices that the application has downloaded.
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    snapshot = DataSnapshot(providers=providers, from_auto_update=False)
    provider_id = "aws" if is_bedrock_model(model) else None
    try:
        return snapshot.find_provider_model(model, None, provider_id, None)[1]
    except LookupError:
        return None
