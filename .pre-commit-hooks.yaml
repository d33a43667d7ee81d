- id: tfconf-validate
  name: tfconf validate
  description: Checks tfconf profiles. Needs no TensorFlow.
  entry: python -I -m tfconf.cli.pre_commit_hook
  language: python
  files: (^|/)profiles/.*\.ya?ml$|\.tfconf\.ya?ml$
  # A deleted base matches no pattern, yet breaks the profiles that extend it.
  always_run: true
  require_serial: true
