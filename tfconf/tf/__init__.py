"""Looks at and changes this process: its TensorFlow, Keras, environment and threads. Standard library only."""
