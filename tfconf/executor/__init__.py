"""Carries out a plan, hands it down to child processes, and reads it back. It needs only the standard library."""
