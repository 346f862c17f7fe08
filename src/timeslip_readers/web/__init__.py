"""HTML, and the formats that hold it."""
