"""Benchmarks, recipes and checks. Run each from the checkout, as `python -m tools.NAME`."""
