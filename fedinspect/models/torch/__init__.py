"""PyTorch modules, their training and their evaluation. Imported only for such a model."""
