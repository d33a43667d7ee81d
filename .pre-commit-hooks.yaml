- id: tfconf-validate
  name: tfconf validate
  description: Checks tfconf profiles. Needs no TensorFlow.
  entry: tfconf validate
  language: python
  files: (^|/)profiles/.*\.ya?ml$|\.tfconf\.ya?ml$
