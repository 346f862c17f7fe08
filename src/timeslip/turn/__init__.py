"""The request cycle that every door drives, the model's three tools, notes and pauses."""
