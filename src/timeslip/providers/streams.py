"""What reads a response, for each format."""

from collections.abc import Callable

from timeslip.core.message import Format
from timeslip.providers.anthropic_messages import MessageStream
from timeslip.providers.chat_stream import ChatStream
from timeslip.providers.openai_responses import ResponseStream
from timeslip.providers.sdk import Stream

STREAMS: dict[Format, Callable[[], Stream]] = {
    "chat": ChatStream,
    "anthropic": MessageStream,
    "responses": ResponseStream,
}
