"""Models and tasks. Only the folders named after a framework import one."""
