"""A model's prices: the user's own if they have given any, or else those that genai-prices knows."""

import functools
import json
import math
import os

from timeslip.core.message import Usage
from timeslip.errors import InvalidInput
from timeslip.policy.cost import Prices

VARIABLE = "TIMESLIP_PRICES"
_SAMPLE = 10_000  # tokens, which is within every model's first tier


def prices_of(model: str | None) -> Prices | None:
    """None if they are not known. Raises `InvalidInput` if the user's own are malformed."""
    if not model:
        return None
    bare = model.rpartition("/")[2]
    own = _own(os.environ.get(VARIABLE) or "{}")
    return own.get(model) or own.get(bare) or _listed(bare)


def cost_of(model: str | None, usage: Usage, cache_life: int) -> float | None:
    """US dollars, or None if the model's prices are not known."""
    if prices := prices_of(model):
        return prices.of(usage, cache_life)
    return None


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
def _listed(model: str) -> Prices | None:
    import genai_prices

    def price(**kinds: int) -> float:
        return float(genai_prices.calc_price(genai_prices.Usage(**kinds), model).total_price) * 1e6 / _SAMPLE

    try:
        return Prices(
            price(input_tokens=_SAMPLE),
            price(output_tokens=_SAMPLE),
            price(input_tokens=_SAMPLE, cache_read_tokens=_SAMPLE),
            price(input_tokens=_SAMPLE, cache_write_tokens=_SAMPLE),
            price(input_tokens=_SAMPLE, cache_write_tokens=_SAMPLE, cache_write_1h_tokens=_SAMPLE),
        )
    except LookupError:
        return None
