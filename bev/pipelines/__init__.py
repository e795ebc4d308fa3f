"""Jobs that join the systems."""
