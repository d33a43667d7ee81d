"""Checks that come before the first change. What can kill a process is tried in a child. Standard library only."""
