"""Gets into a Python as it starts, and waits for TensorFlow's import. Any Python from 3.7 may run this package."""
