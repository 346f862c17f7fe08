"""A door: a provider's API, served in front of that provider."""
