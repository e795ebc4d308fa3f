"""A ray-cast street world with exact labels, depth and flow."""
