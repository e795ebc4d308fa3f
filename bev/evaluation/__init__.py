"""Scores, experiments, reports and the closed loop."""
