"""The JSON Schema of a profile; installed as tfconf.schemas."""
