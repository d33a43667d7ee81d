# In the image: ENV TFCONF_PROFILE=/app/container.yaml
description: Thread pools that fit the container's CPU limit, and whichever GPUs it was given.
extends: [container, gpu-dev] # TensorFlow alone counts the host's cores, and is then throttled

logging:
  report: true
runtime:
  fast_import: true
