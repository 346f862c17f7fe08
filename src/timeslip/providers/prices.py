"""A model's prices: the user's own if they have given any, or else those that genai-prices knows."""

import functools
import json
import math
import os
import re
import time
from dataclasses import fields
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from timeslip.core.message import Usage
from timeslip.errors import InvalidInput
from timeslip.policy.cost import Prices

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

VARIABLE = "TIMESLIP_PRICES"
# A model on one's own machine, known by its server or by Ollama's tag for its size, or else a free route.
_NOT_HOSTED = re.compile(r"^(local|ollama\w*|lm_?studio)/|\.gguf$|:(free|latest)$|:[\d.ex]+[bm]\b", re.IGNORECASE)


def prices_of(model: str | None, sent: float = 0, tokens: int = 0, tier: str = "") -> Prices | None:
    """For a request of `tokens` at the time `sent`, or now, in a service tier. None if they are not known.

    Raises `InvalidInput` if the user's own are malformed.
    """
    if not model:
        return None
    bare = model.rpartition("/")[2]
    own = _own(os.environ.get(VARIABLE) or "{}")
    if prices := own.get(model) or own.get(bare):
        return prices
    if _NOT_HOSTED.search(model) or not (listed := _listed(bare)):
        return None
    context = dict.fromkeys(("service_tier", "speed", "processing"), tier)  # each provider has its own word
    rates = vars(listed.get_prices(datetime.fromtimestamp(sent or time.time(), UTC), context if tier else None))
    given = {kind.name: rates.get(f"{kind.name}_mtok") for kind in fields(Prices)}
    known = {kind: _at_size(rate, tokens) for kind, rate in given.items() if rate is not None}
    return _completed(**({"input": 0.0, "output": 0.0} | known))


def cost_of(model: str | None, usage: Usage, cache_life: int, sent: float | None = None) -> float | None:
    """US dollars, or None if the model's prices are not known.

    With `sent` it is the usage of one request. Without, it may be a sum, and has today's prices for a small one.
    """
    prices = prices_of(model) if sent is None else prices_of(model, sent, usage.input_tokens, usage.service_tier)
    return prices.of(usage, cache_life) if prices else None


def window_of(model: str) -> int | None:
    """The most tokens that it takes, if that is listed."""
    listed = _listed(model.rpartition("/")[2])
    return listed.context_window if listed else None


def _at_size(rate: "Decimal | TieredPrices", tokens: int) -> float:
    if isinstance(rate, Decimal):
        return float(rate)
    reached = [tier.price for tier in rate.tiers if tokens > tier.start]
    return float(reached[-1] if reached else rate.base)


@functools.cache
def _own(written: str) -> dict[str, Prices]:
    try:
        return {model: _completed(**given) for model, given in json.loads(written).items()}
    except (ValueError, TypeError, AttributeError):
        raise InvalidInput(
            f'{VARIABLE} is JSON, in dollars for a million tokens: {{"MODEL": {{"input": 3, "output": 15}}}}, '
            "with any of cache_read, cache_write and cache_write_1h"
        ) from None


def _completed(input: float, output: float, **cache: float) -> Prices:
    """What has no price of its own costs what fresh input does."""
    write = cache.get("cache_write", input)
    prices = Prices(input, output, **({"cache_read": input, "cache_write": write, "cache_write_1h": write} | cache))
    if not all(math.isfinite(price) and price >= 0 for price in vars(prices).values()):
        raise ValueError
    return prices


@functools.lru_cache(maxsize=256)
def _listed(model: str) -> "ModelInfo | None":
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model).model
    except LookupError:
        return None
