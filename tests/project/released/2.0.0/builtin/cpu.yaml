description: No GPU, and thread pools that fit the CPU budget.
extends: default
gpus:
  visible: none
threads:
  intra_op: auto
  inter_op: auto
