"""Runs a Flower strategy and ClientApp on a pool of workers. Knows nothing of scores."""
