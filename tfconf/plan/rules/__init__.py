"""One module for each section of a profile. Importing this package fills the table of rules."""

from . import cluster, env, gpus, logging, memory, preload, runtime, threads

__all__ = ["cluster", "env", "gpus", "logging", "memory", "preload", "runtime", "threads"]
