"""What crosses exec and fork, and the `Placement` that follows from it. Standard library only."""
