"""Stand-ins for the providers' caches and bills. They share no code with the product's cost model."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.long_sessions.logs import Json
from benchmarks.long_sessions.sessions import characters, to_json

_SECONDS = {"5m": 300, "1h": 3_600}
_LOOKS_BACK = 20  # blocks before a mark
_MOST_MARKS = 4
_HALF_AN_HOUR = 1_800


@dataclass
class Bill:
    """The tokens of one request."""

    sent: int
    output: int
    read: int = 0
    written_5m: int = 0
    written_1h: int = 0

    @property
    def uncached(self) -> int:
        return self.sent - self.read - self.written_5m - self.written_1h

    @property
    def cost(self) -> float:
        """In the price of one token of input."""
        return self.uncached + 0.1 * self.read + 1.25 * self.written_5m + 2 * self.written_1h + 5 * self.output


class _Meter:
    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._sizes: dict[int, int] = {}  # the tokens of each prefix that it has seen

    def tokens(self, piece: object) -> int:
        return round(characters(piece) * self._rate)

    def prefixes(self, pieces: list[object]) -> list[tuple[int, int]]:
        """For each piece, a key for the request up to its end, and the tokens so far."""
        prefixes = []
        key = size = 0
        for piece in pieces:
            key = hash((key, to_json(piece)))
            if key not in self._sizes:
                self._sizes[key] = size + self.tokens(piece)
            size = self._sizes[key]
            prefixes.append((key, size))
        return prefixes


class Anthropic:
    """Its cache is written only at marks, each with its own lifetime, and is found up to 20 blocks before one."""

    def __init__(self, rate: float) -> None:
        self._meter = _Meter(rate)
        self._cache: dict[int, tuple[float, int]] = {}  # a prefix's last use, and its lifetime

    def bill(self, body: Json, reply: list[Json], now: float) -> Bill:
        blocks, marks = self._unmarked(body)
        prefixes = self._meter.prefixes(blocks)
        bill = Bill(prefixes[-1][1], self._meter.tokens(reply))
        found = max((self._find(prefixes, place, now) for place in marks), default=-1)
        if found >= 0:
            bill.read = prefixes[found][1]
        cached = bill.read
        for place, ttl in marks.items():
            key, tokens = prefixes[place]
            if place <= found:
                continue
            self._cache[key] = now, _SECONDS[ttl]
            if ttl == "1h":
                bill.written_1h += tokens - cached
            else:
                bill.written_5m += tokens - cached
            cached = tokens
        return bill

    def _find(self, prefixes: list[tuple[int, int]], mark: int, now: float) -> int:
        """The last block of the longest live prefix that this mark reaches, whose life starts again. Or else -1."""
        for place in range(mark, max(mark - _LOOKS_BACK, 0) - 1, -1):
            key = prefixes[place][0]
            if key in self._cache:
                used, life = self._cache[key]
                if now - used <= life:
                    self._cache[key] = now, life
                    return place
        return -1

    def _unmarked(self, body: Json) -> tuple[list[object], dict[int, str]]:
        """The request's blocks, and the lifetime of each mark by its place among them."""
        blocks: list[object] = []
        marks = {}
        for block in self._blocks(body):
            if "cache_control" in block:
                block = dict(block)
                marks[len(blocks)] = block.pop("cache_control").get("ttl", "5m")
            blocks.append(block)
        if "cache_control" in body:
            marks[len(blocks) - 1] = body["cache_control"].get("ttl", "5m")
        lives = [_SECONDS[ttl] for ttl in marks.values()]
        if len(lives) > _MOST_MARKS or lives != sorted(lives, reverse=True):
            raise ValueError(f"the provider takes four cache marks at most, the longest-lived first, and not {marks}")
        return blocks, marks

    @staticmethod
    def _blocks(body: Json) -> Iterator[Json]:
        yield from body["tools"]
        for content in (body["system"], *(message["content"] for message in body["messages"])):
            if isinstance(content, str):
                yield {"type": "text", "text": content}
            else:
                yield from content

    @staticmethod
    def response(model: str, id: str, reply: list[Json], bill: Bill) -> Json:
        content = reply[0]["content"]
        calls = any(block["type"] == "tool_use" for block in content)
        usage = {
            "input_tokens": bill.uncached,
            "cache_read_input_tokens": bill.read,
            "cache_creation_input_tokens": bill.written_5m + bill.written_1h,
            "cache_creation": {
                "ephemeral_5m_input_tokens": bill.written_5m,
                "ephemeral_1h_input_tokens": bill.written_1h,
            },
            "output_tokens": bill.output,
        }
        return {
            "id": f"msg_{id}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": usage,
        }


class OpenAI:
    """Every prefix is cached for half an hour, at no extra price."""

    def __init__(self, rate: float) -> None:
        self._meter = _Meter(rate)
        self._used: dict[int, float] = {}

    def bill(self, body: Json, reply: list[Json], now: float) -> Bill:
        prefixes = self._meter.prefixes([body["tools"], body["instructions"], *body["input"]])
        bill = Bill(prefixes[-1][1], self._meter.tokens(reply))
        for key, tokens in prefixes:
            if key in self._used and now - self._used[key] <= _HALF_AN_HOUR:
                bill.read = tokens
            self._used[key] = now
        return bill

    @staticmethod
    def response(model: str, id: str, reply: list[Json], bill: Bill) -> Json:
        usage = {
            "input_tokens": bill.sent,
            "input_tokens_details": {"cached_tokens": bill.read},
            "output_tokens": bill.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": bill.sent + bill.output,
        }
        return {
            "id": f"resp_{id}",
            "object": "response",
            "status": "completed",
            "model": model,
            "output": reply,
            "usage": usage,
        }
