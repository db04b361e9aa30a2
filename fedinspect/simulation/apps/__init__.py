"""Unchanged Flower apps in the simulator: loading one, scoring its strategy, and its objective."""
