"""Keras models: building and loading them, training them and evaluating them."""
