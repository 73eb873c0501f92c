"""The worker's clock, which all its processes share."""

import time
from functools import partial

# Wrapped, because libraries that freeze time replace every reference to the function itself.
monotonic = partial(time.monotonic)
sleep = partial(time.sleep)
