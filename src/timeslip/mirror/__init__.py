"""Following a client that keeps its own history: matching it, its run, and its typed commands."""
