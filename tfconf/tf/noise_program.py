"""The noise filter's program, which copies stdin to stdout without the start-up lines that no log level silences.

A job starts it up to three times. Importing `re`, `signal` or `contextlib` would triple the cost of each start.
"""

import _signal  # type: ignore[import-not-found, unused-ignore]
import os
import sys

READY = b"ready"
_BANNER = b"WARNING: All log messages before absl::InitializeLog() is called are written to STDERR"
# Each pattern is the start of a line or a message. What follows a star may come anywhere in the rest.
_NOISY_LINES = (
    b"To enable the following instructions: * rebuild TensorFlow with the appropriate ",
    b"To enable them in other operations, rebuild TensorFlow with the appropriate ",
)
_NOISY_MESSAGES = (
    b"oneDNN custom operations are on.",
    b"computation placer already registered.",
    b"Unable to register cuFFT factory: Attempting to register factory for plugin",
    b"Unable to register cuDNN factory: Attempting to register factory for plugin",
    b"Unable to register cuBLAS factory: Attempting to register factory for plugin",
    b"This TensorFlow binary is optimized to use available CPU instructions",
    b"This TensorFlow binary is optimized with oneAPI",
    b"Overriding orig_value setting because the TF_FORCE_GPU_ALLOW_GROWTH * was 0.",
    b"Overriding orig_value setting because the TF_FORCE_GPU_ALLOW_GROWTH * was false.",
    b"Could not load dynamic library 'libnvinfer",
    b"Could not load dynamic library 'nvinfer",
    b"TF-TRT Warning: Could not find TensorRT",
    b"TF-TRT Warning: Cannot dlopen some TensorRT",
)
# These messages are noise only in some jobs, which name them as arguments.
_OPTIONAL_MESSAGES = {
    "no-gpu": (
        b"failed call to cuInit",
        b"Could not find cuda drivers",
        b"Verbose logging is disabled",
        b"verbose logging is disabled",
        b"retrieving CUDA diagnostic",
        b"kernel driver does not appear",
        b"hostname: ",
        b"env: CUDA_VISIBLE",
        b"libcuda reported",
        b"Could not load dynamic library 'libcuda",
        b"Could not load dynamic library 'nvcuda",
        b"Could not load dynamic library 'cudart",
        b"Ignore above cudart dlerror",
    ),
    "new-devices": (b"Created device /",),
}
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")


def _message_of(line: bytes) -> bytes:
    """Return what follows the prefix of a line of TensorFlow's log. Any other line has no message."""
    is_logged = line.translate(_DIGITS_AS_ZERO).startswith((b"I0000 ", b"W0000 ", b"E0000 ", b"0000-00-00 "))
    message = line.partition(b"]")[2]
    return message[1:] if is_logged and message.startswith(b" ") else b""


def _matches(text: bytes, patterns: tuple[bytes, ...]) -> bool:
    parts = (pattern.partition(b"*") for pattern in patterns)
    return any(text.startswith(start) and later in text for start, _, later in parts)


def _is_trace(line: bytes) -> bool:
    """Return whether the line could be part of the trace that follows a message: a heading, a file:line or a blank."""
    text = line.rstrip(b"\r\n")
    is_place = text.split() == [text] and text.rpartition(b".cc:")[2].isdigit() and b".cc:" in text
    return not text or is_place or text.startswith(b"=== Source Location Trace: ===")


def _pass_on(line: bytes) -> None:
    try:
        while line:
            line = line[os.write(1, line) :]
    except OSError:  # A full disk must not break the job's pipe.
        pass


def _main(arguments: list[str]) -> None:
    # A job that handles one of these signals still needs its stderr.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK"):
        if hasattr(_signal, name):
            _signal.signal(getattr(_signal, name), _signal.SIG_IGN)
    os.write(2, READY + b"\n")
    optional = tuple(pattern for name in arguments for pattern in _OPTIONAL_MESSAGES[name])
    is_optional_noise = False
    for line in sys.stdin.buffer:
        message = _message_of(line)
        is_optional_noise = (is_optional_noise and _is_trace(line)) or _matches(message, optional)
        is_noise = line.rstrip() == _BANNER or _matches(line, _NOISY_LINES) or _matches(message, _NOISY_MESSAGES)
        if not is_noise and not is_optional_noise:
            _pass_on(line)


if __name__ == "__main__":
    _main(sys.argv[1:])
    os._exit(0)  # Nothing is left to flush, and the job waits for this end.
