description: As gpu-dev, but stops if there is no usable GPU. Thread pools fit the CPU budget.
extends: gpu-dev
gpus:
  required: true
threads:
  intra_op: auto
  inter_op: auto
