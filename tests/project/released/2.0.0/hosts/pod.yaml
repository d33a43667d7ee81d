version: 1
description: A pod with four CPUs, 16 GiB and one T4, on a large node.
cpus: 64
quota: 4
ram: 256GiB
ram_limit: 16GiB
gpus:
  - {name: Tesla T4, memory: 15GiB, capability: 7.5}
