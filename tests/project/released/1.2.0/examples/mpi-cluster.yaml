extends: gpu-dev
gpus:
  visible: rank
cluster:
  workers: mpi
  timeout: 2m
