"""The CPU time of each feature through each interface, on real logs, at one size and at ten times it."""
