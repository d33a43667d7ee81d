description: TensorFlow only feeds data, and leaves the GPUs to JAX or PyTorch in the same process.
extends: default
gpus:
  visible: none
  scope: tensorflow
