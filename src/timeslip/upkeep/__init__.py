"""Looking after a whole store: checking, copying, deleting and redacting."""
