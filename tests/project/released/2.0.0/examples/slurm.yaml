# srun -n 2 tfconf apply examples/slurm.yaml -- python examples/train.py
description: Each Slurm task gets its own GPUs and cores, and a TF_CONFIG.
extends: gpu-dev

gpus:
  visible: rank # a task that Slurm has bound keeps its GPUs; otherwise they are divided
threads:
  intra_op: auto
  inter_op: auto
  affinity: auto
cluster:
  workers: slurm # for MultiWorkerMirroredStrategy; remove it if the tasks are independent
