"""Pure: the stored types, the view, tokens, and our words to a model."""
