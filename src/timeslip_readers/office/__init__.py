"""Word documents and slides, in both the usual and the strict edition of Office Open XML."""
