# In the first cell: import tfconf; tfconf.apply("examples/notebook.yaml")
description: A kernel that stays open for days holds only the GPU memory that it uses.
extends: gpu-dev

memory:
  growth: true
  limit: 50%
