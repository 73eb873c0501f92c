import time


def wait_for(condition, timeout=30, what=""):
    """Poll until `condition()` is truthy, and return its value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition.__qualname__}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value
