"""The JSON Schemas of a profile and of a host file; installed as tfconf.schemas."""
