"""Pure: what leaves the view and when, and what stands in its place."""
