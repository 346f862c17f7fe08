"""Where policy meets storage: every write."""
