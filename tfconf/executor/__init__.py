"""The only code that sets variables, loads libraries or calls TensorFlow. Needs only the standard library."""
