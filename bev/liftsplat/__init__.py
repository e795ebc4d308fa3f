"""The bird's-eye-view networks, their training samples and their losses."""
