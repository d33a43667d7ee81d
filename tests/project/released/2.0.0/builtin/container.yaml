description: Thread pools and tf.data budgets that fit a container's limits.
extends: default
threads:
  intra_op: auto
  inter_op: auto
  blas: auto
data:
  threads: auto
  ram: auto
