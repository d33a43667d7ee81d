# The profile for initialize_tensorflow(gpus="0", gpu_memory_limit=4096, allow_parallel_threads=False).
description: What Ludwig's start-up function did, with no call in the script.

gpus:
  visible: [0]
memory:
  growth: true
  limit: 4096
threads:
  intra_op: 1
  inter_op: 1
