"""Text -> checked, merged settings with origins. Knows no host and no TensorFlow."""
