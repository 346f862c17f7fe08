"""Searching and paging through stored text."""
