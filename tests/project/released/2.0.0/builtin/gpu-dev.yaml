description: Finds the CUDA libraries. Runs on the CPU where there is no GPU.
extends: default
preload:
  presets: [cuda]
