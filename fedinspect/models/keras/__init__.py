"""Keras models as pure functions of one flat vector, with their training and evaluation."""
