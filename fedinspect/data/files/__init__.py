"""Users' files as sheets of cells, and what those cells mean."""
