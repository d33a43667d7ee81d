version: 1
threads:
  intra_op: 3  # <string>:1
  blas: 2  # OMP_NUM_THREADS
runtime:
  seed: 7  # <string>:1
env:
  TF_CUDNN_USE_AUTOTUNE: '0'  # TF_CUDNN_USE_AUTOTUNE

# Notes:
# - runtime.seed: a profile seeds Python, NumPy, TensorFlow and Keras as TensorFlow is imported, which is earlier than
#   this program does. If anything draws random numbers in between, as a library may during its import, the results
#   differ from today's. To keep them, keep the program's own seeding.
# - TensorFlow listed no GPU, so whatever the program sets for each GPU that it finds is missing.
