"""One module for each section of a profile."""

from ..context import Rule
from . import cluster, data, gpus, logging, memory, preload, runtime, threads, workers

# In the order that their steps run.
RULES: dict[str, Rule] = {
    f"{section.__name__.rpartition('.')[2]}.{rule.__name__}": rule
    for section in (cluster, data, gpus, logging, memory, preload, runtime, threads, workers)
    for rule in section.RULES
}
