# Each job gets an idle GPU to itself, and no two jobs that start together get the same one.
description: One idle GPU on a server that several people use.
extends: gpu-dev

gpus:
  visible: free
  count: 1
  wait: 30m # queue, instead of failing, while all are busy
threads: # TensorFlow would start one thread for every core, in each job
  intra_op: 4
  inter_op: 2
  blas: 4
logging:
  report: true # the job's log then says which card it got
