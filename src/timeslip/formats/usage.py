"""Reading the usage that a provider reports."""

from typing import Any

from timeslip.core.message import Json, Usage, counts

_TIERS = ("batch", "flex", "priority", "fast", "ultrafast")  # that may have prices of their own


def anthropic_usage(usage: Json) -> Usage:
    kinds = ("input", "cache_read_input", "cache_creation_input", "output")
    fresh, read, written, output = counts(*(usage.get(f"{kind}_tokens") for kind in kinds))
    short, long = _details(usage, "cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    tier = _tier(usage.get("speed")) or _tier(usage.get("service_tier"))
    return Usage(fresh + read + written, output, read, written, short, long, tier)


def openai_usage(usage: Json, input_name: str, output_name: str, tier: Any) -> Usage:
    """Its two protocols differ only in these names."""
    prompt, output, total = counts(usage.get(input_name), usage.get(output_name), usage.get("total_tokens"))
    read, written = _details(usage, f"{input_name}_details", "cached_tokens", "cache_write_tokens")
    [reasoning] = _details(usage, f"{output_name}_details", "reasoning_tokens")
    # Gemini and xAI leave reasoning out of the output. Some gateways leave the cache out of the prompt instead.
    apart = total - prompt - output
    if apart > 0 and apart != read + written:
        output += apart
    elif reasoning > output:
        output += reasoning
    return Usage(prompt, output, read, written, service_tier=_tier(tier))


def _details(usage: Json, field: str, *names: str) -> list[int]:
    details = usage[field] if isinstance(usage.get(field), dict) else {}
    return counts(*map(details.get, names))


def _tier(reported: Any) -> str:
    return str(reported) if reported in _TIERS else ""
