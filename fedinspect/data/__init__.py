"""Tables, built-in data sets, partitions and corruption. Knows nothing of models or Flower."""
