"""The request cycle that every door drives, the model's three tools, and following a client's own history."""
