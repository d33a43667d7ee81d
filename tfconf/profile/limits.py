"""Bounds on what is read, far above real profiles. docs/limits.md states them."""

FILE_BYTES = 256 * 1024
NESTING = 20
NODES = 10_000
EXTENDS_DEPTH = 16
EXTENDS_FILES = 64
CARDS = 1024  # in a host file
