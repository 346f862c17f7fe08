"""A door: the viewer, served or as one file. It only reads."""
