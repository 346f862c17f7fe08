"""The outside world: entries and their search index, in a database."""
