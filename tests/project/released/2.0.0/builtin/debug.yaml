description: Logs where each op runs, and prints tfconf's report when the runtime starts.
extends: default
logging:
  level: info
  filter_noise: false
  device_placement: true
  report: true
