# mpirun -n 2 tfconf apply examples/mpi.yaml -- python examples/train.py
description: One share of the GPUs and cores for each MPI or Horovod worker.
extends: gpu-dev

gpus:
  visible: rank
  on_shortage: share # more workers than GPUs take turns on the cards...
memory:
  limit: auto # ...and divide each card's memory
threads:
  intra_op: auto
  inter_op: auto
  blas: auto
  affinity: auto
