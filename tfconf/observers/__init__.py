"""Watches a job from inside, for a command that has started it. It needs only the standard library."""
