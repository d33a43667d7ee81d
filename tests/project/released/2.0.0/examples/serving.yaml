# tfconf apply examples/serving.yaml -- gunicorn --workers 2 --pythonpath examples serve:app
description: Each worker of a model server gets its own cores, and its part of a card.
extends: pool

threads:
  inter_op: 1 # one small request at a time
memory:
  growth: false # take the share at the start, so that no request fails for want of it
runtime:
  fast_import: true
