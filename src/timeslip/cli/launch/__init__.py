"""Starting a client so that its requests come through a proxy, with no file of the user's changed."""
