"""What flows add to a task, and the task that they need workers to have."""

from typing import Any, ParamSpec, TypeVar

from flexiq_redis.client.task import BaseTask
from flexiq_redis.features.flows.front import COLLECT, Signature

P = ParamSpec("P")
R = TypeVar("R", covariant=True)


class StepTask(BaseTask[P, R]):
    def s(self, /, *args: Any, **kwargs: Any) -> Signature:
        """A step of a flow. The result of the step before comes first among its arguments."""
        return Signature(self.producer, self.template, args, kwargs, takes_input=True)

    def si(self, /, *args: P.args, **kwargs: P.kwargs) -> Signature:
        """A step that ignores the result of the step before."""
        return Signature(self.producer, self.template, args, kwargs, takes_input=False)


def _collect(results: list[Any]) -> list[Any]:
    return results


BUILT_IN_TASKS = {COLLECT: _collect}
