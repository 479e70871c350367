"""One script per table of the two papers."""
