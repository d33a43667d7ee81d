# For several model servers on one host, each answering one small request at a time.
description: Low latency and a fixed share of GPU memory.
extends: gpu-dev

threads:
  intra_op: auto
  inter_op: 1
  blas: 1
memory:
  limit: 2GiB
  growth: false # take it all at the start, so that no request fails for want of it
logging:
  level: error
runtime:
  fast_import: true
