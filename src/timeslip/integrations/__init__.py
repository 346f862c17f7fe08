"""Doors: other people's frameworks. Each module needs the extra of its own name."""
