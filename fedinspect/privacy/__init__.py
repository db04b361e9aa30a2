"""The arithmetic of differential privacy, free of Flower and of models."""
