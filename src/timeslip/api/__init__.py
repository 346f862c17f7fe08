"""The public faces of a store and of a timeline."""
