"""A result as terminal text, files and a page. Knows nothing of how it was computed."""
