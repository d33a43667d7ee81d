description: Each worker of a server or a process pool gets its share of the cores, the GPUs and their memory.
extends: container
workers:
  count: auto
threads:
  affinity: auto
gpus:
  visible: rank
  on_shortage: share
memory:
  limit: auto
