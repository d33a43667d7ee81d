description: Deterministic ops, and seeds from TensorFlow's import on, so that runs on one machine draw and compute the same.
extends: default
threads:
  intra_op: 1
  inter_op: 1
  blas: 1
runtime:
  seed: 0
  deterministic: true
