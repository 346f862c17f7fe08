"""Reading what happened: spend, lost caches, steps, outlines and status. Nothing here writes."""
