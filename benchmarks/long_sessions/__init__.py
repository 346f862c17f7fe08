"""Real coding sessions, played request by request through a proxy: what stays in view, and at what cost."""
