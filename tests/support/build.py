"""Facts about the TensorFlow under test, for the tests that differ by its release."""

import sys

import pytest

from tfconf.host import installed

BUILD = installed.tensorflow(sys.path)


def is_before(*release):
    return bool(BUILD and BUILD.is_before(release))


def since(*release, reason):
    """Returns a mark that skips a test on an older TensorFlow."""
    return pytest.mark.skipif(is_before(*release), reason=f"TensorFlow before {installed.dotted(release)} {reason}")


HAS_CUDA_11 = is_before(2, 15)
CUDART, CUFFT = ("libcudart.so.11.0", "libcufft.so.10") if HAS_CUDA_11 else ("libcudart.so.12", "libcufft.so.11")
