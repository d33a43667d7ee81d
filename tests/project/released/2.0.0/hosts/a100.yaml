# Typed by hand. On the machine itself, `tfconf host` prints all of this and more.
version: 1
description: A training node with eight A100 cards.
cpus: 96
ram: 1TiB
gpus:
  - {name: NVIDIA A100, memory: 40GiB, count: 8, capability: 8.0}
