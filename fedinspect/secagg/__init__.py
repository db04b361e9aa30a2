"""The cryptography and arithmetic of secure aggregation, free of Flower and of models."""
