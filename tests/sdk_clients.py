"""A program on a provider's own SDK, which keeps its whole history and knows nothing of timeslip."""

import functools
import json

import anthropic
import httpx2
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

PROTOCOLS = ("chat", "anthropic", "responses")
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "read", "description": "Read a file.", "parameters": _SCHEMA}},
    "anthropic": {"name": "read", "description": "Read a file.", "input_schema": _SCHEMA},
    "responses": {"type": "function", "name": "read", "description": "Read.", "parameters": _SCHEMA, "strict": False},
}
_certificates = functools.cache(httpx2.create_ssl_context)


class Client:
    """`read` answers the model's calls. `last` is the SDK's object for the latest response."""

    model = "m"

    def __init__(self, protocol, url, *, stream=False, key="sk-first", headers=None, read=None, system="Be brief."):
        self.protocol, self.stream, self.read, self.system = protocol, stream, read, system
        self.history, self.options, self.last = [], {}, None
        http = httpx2.Client(verify=_certificates(), event_hooks={"response": [self._note]})
        options = {"api_key": key, "max_retries": 0, "default_headers": headers, "http_client": http}
        if protocol == "anthropic":
            self.sdk = anthropic.Anthropic(base_url=url, **options)
        else:
            self.sdk = openai.OpenAI(base_url=f"{url}/v1", **options)
        if read:
            self.options["tools"] = [TOOLS[protocol]]

    def _note(self, response):
        self.headers = response.headers

    def say(self, prompt):
        self.history.append({"role": "user", "content": prompt})
        return self.go_on()

    def go_on(self):
        while True:
            text, calls = getattr(self, f"_{self.protocol}")()
            if not calls:
                return text
            assert {name for _, name, _ in calls} == {"read"}
            self._results([(id, self.read(**arguments)) for id, _, arguments in calls])

    def _chat(self):
        arguments = {"model": self.model, "messages": [{"role": "system", "content": self.system}, *self.history]}
        if self.stream:
            state = ChatCompletionStreamState()
            self.events = list(self.sdk.chat.completions.create(**arguments, **self.options, stream=True))
            for chunk in self.events:
                state.handle_chunk(chunk)
            self.last = state.current_completion_snapshot
        else:
            self.last = self.sdk.chat.completions.create(**arguments, **self.options)
        message = self.last.choices[0].message
        self.history.append(message.model_dump(exclude={"parsed"}))
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]
        return message.content, calls

    def _anthropic(self):
        arguments = {
            "model": self.model,
            "max_tokens": 1_000,
            "system": self.system,
            "messages": self.history,
        } | self.options
        if self.stream:
            with self.sdk.messages.stream(**arguments) as stream:
                self.events = list(stream)
                self.last = stream.get_final_message()
        else:
            self.last = self.sdk.messages.create(**arguments)
        blocks = self.last.content
        self.history.append({"role": "assistant", "content": blocks})
        calls = [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"]
        return "".join(block.text for block in blocks if block.type == "text"), calls

    def _responses(self):
        arguments = {
            "model": self.model,
            "instructions": self.system,
            "input": self.history,
            "store": False,
        } | self.options
        if self.stream:
            with self.sdk.responses.stream(**arguments) as stream:
                self.events = list(stream)
                self.last = stream.get_final_response()
        else:
            self.last = self.sdk.responses.create(**arguments)
        self.history += self.last.output
        calls = [(i.call_id, i.name, json.loads(i.arguments)) for i in self.last.output if i.type == "function_call"]
        return self.last.output_text, calls

    def _results(self, results):
        if self.protocol == "chat":
            self.history += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]
        elif self.protocol == "responses":
            self.history += [{"type": "function_call_output", "call_id": id, "output": text} for id, text in results]
        else:
            blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
            self.history.append({"role": "user", "content": blocks})
