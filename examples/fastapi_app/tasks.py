"""The tasks. A worker imports this module alone, so it never loads the web framework."""

import re
from collections import Counter
from dataclasses import dataclass

from flexiq_redis import Queue, Reject

queue = Queue()


@dataclass(frozen=True)
class Report:
    words: int
    commonest: list[str]


@queue.task(timeout=30)
def analyse(text: str) -> Report:
    counts = Counter(re.findall(r"\w+", text.casefold()))
    if not counts:
        raise Reject("the text has no words")
    return Report(counts.total(), [word for word, _ in counts.most_common(3)])
