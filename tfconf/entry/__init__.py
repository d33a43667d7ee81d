"""The ways in: the Python API, the import hook, and exec."""
