"""This package says why a machine will or will not run a profile. Whatever could crash runs in a child process."""
