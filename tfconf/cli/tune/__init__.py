"""Finds the fastest settings for a user's own job, by running it."""
