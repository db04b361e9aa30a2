"""A simulated federation, put together from data, a model, Flower and the scores."""
