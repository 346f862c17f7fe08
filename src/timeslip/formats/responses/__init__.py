"""OpenAI Responses: its messages, its stream, and its dialect through the proxy."""
