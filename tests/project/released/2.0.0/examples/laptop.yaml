# tfconf apply examples/laptop.yaml -- python examples/train.py
description: Quiet, quick to start, and leaves the machine usable while it trains.
extends: default

threads:
  intra_op: 2 # raise it on a machine with cores to spare
  inter_op: 1
memory:
  limit: 75% # the desktop needs some of the card; skipped where there is no GPU
runtime:
  fast_import: true
