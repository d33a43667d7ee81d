# In the image: ENV TFCONF_PROFILE=/app/container.yaml
description: Thread pools that fit the container's CPU limit, and whichever GPUs it was given.
extends: gpu-dev

threads: # TensorFlow alone counts the host's cores, and is then throttled
  intra_op: auto
  inter_op: auto
  blas: auto
logging:
  report: true
runtime:
  fast_import: true
