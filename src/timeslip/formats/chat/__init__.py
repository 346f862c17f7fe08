"""OpenAI Chat Completions: its messages, its stream, and its dialect through the proxy."""
