"""Where the pages of a text begin and end, remembered so that a long message is cut up once, and not for each page.

Only offsets are kept, under a digest of the text. So nothing here outlives a redaction, or goes stale after one.
"""

import hashlib
import threading
from collections import OrderedDict
from typing import NamedTuple

from timeslip.core.text import Span, pages
from timeslip.core.tokens import Counter

_REMEMBERED_TEXTS = 64


class _Cut(NamedTuple):
    spans: tuple[Span, ...]
    count: Counter  # held so that no other counter gets its id, which is in the key since it may not be hashable


_recent: OrderedDict[tuple[bytes, int, int], _Cut] = OrderedDict()
_lock = threading.Lock()


def page_spans(text: str, tokens: int, count: Counter) -> tuple[Span, ...]:
    """What `pages` gives."""
    key = hashlib.sha256(text.encode(errors="surrogatepass")).digest(), tokens, id(count)
    with _lock:
        if key in _recent:
            _recent.move_to_end(key)
            return _recent[key].spans
    spans = tuple(pages(text, tokens, count))
    if len(spans) > 1:  # short messages must not push the long ones out
        with _lock:
            _recent[key] = _Cut(spans, count)
            if len(_recent) > _REMEMBERED_TEXTS:
                _recent.popitem(last=False)
    return spans
