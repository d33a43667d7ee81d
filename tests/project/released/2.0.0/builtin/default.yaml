description: GPU memory taken as needed, and a quiet start that still shows warnings. Used when no profile is named.
memory:
  growth: true
logging:
  level: warning
  filter_noise: true
