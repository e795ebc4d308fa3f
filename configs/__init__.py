"""The presets and the shipped weights, installed as `bev.configs`."""
