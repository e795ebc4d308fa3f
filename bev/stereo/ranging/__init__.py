"""Ranging printed circle targets with a stereo pair."""
