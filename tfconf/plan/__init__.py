"""Turns settings and facts into a plan, and tries it. It changes nothing, and needs only the standard library."""
