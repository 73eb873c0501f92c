"""Which function a name stands for, and which calls it is sent."""

import asyncio
import functools
import importlib
import sys
import types
import warnings

import pytest

from flexiq_redis import InvalidRequest, JobSpec, Queue, WrongArguments, chord, group, testing


def unwrapped(function):
    def wrapper(*args):
        return function(*args)

    return wrapper


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("session", *args, **kwargs)

    return wrapper


def closure(word):
    def say():
        return word

    return say


def defaulted(word):
    def say(*, word=word):
        return word

    return say


class Speaker:
    def __init__(self, word):
        self.word = word

    def say(self):
        return self.word

    async def __call__(self, times):
        return self.word * times


def one(*_):
    return 1


def two(*_):
    return 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (closure("a"), closure("b")),
        (closure([]), closure([])),
        (closure(1), closure(True)),
        (defaulted("a"), defaulted("b")),
        (unwrapped(one), unwrapped(two)),
        (wrapped(closure("a")), wrapped(closure("b"))),
        (one, wrapped(one)),
        (Speaker("a").say, Speaker("b").say),
        (Speaker("a"), Speaker("b")),
        (lambda: 1, lambda: 2),
        (functools.partial(one, 1), functools.partial(one, 2)),
        (functools.cache(closure("a")), functools.cache(closure("b"))),
    ],
)
@pytest.mark.parametrize("options", [{"name": "taken"}, {"name": "other", "aliases": ["taken"]}])
def test_two_functions_never_share_a_name(first, second, options):
    queue = Queue()
    task = queue.task(name="taken")(first)
    with pytest.raises(InvalidRequest, match=r"two tasks are named 'taken'.*name="):
        queue.task(**options)(second)
    assert queue.registry == {"taken": task}


def test_the_same_function_may_be_declared_again():
    queue, speaker = Queue(), Speaker("a")
    for _ in range(2):
        queue.task(closure("a"))
        queue.task(speaker.say)
        queue.task(wrapped(one))
        queue.task(name="partial")(functools.partial(one, 1))

    def declare():
        @queue.task
        def again():
            again.delay()

    declare()
    declare()


def run_cell(source, scope, number):
    exec(compile(source, f"<cell-{number}>", "exec"), scope)


def test_two_definitions_in_one_module_are_refused():
    with pytest.raises(InvalidRequest, match=r"line 1\) and f \(.*line 3\)"):
        run_cell("@queue.task\ndef f(): ...\n" * 2, {"queue": Queue(), "__name__": "shop"}, 1)


def test_a_cell_may_be_run_again_and_warns_if_it_may_be_another():
    queue = Queue()
    scope = {**globals(), "queue": queue, "__name__": "notebook"}
    with warnings.catch_warnings(action="error"):
        run_cell("@queue.task(aliases=['old'])\ndef f(): return 1", scope, 1)
        run_cell("@queue.task\n@wrapped\ndef f(session): return 2", scope, 2)
        run_cell("queue.task(name='say')(closure('a'))", scope, 3)
    with pytest.warns(RuntimeWarning, match="'say' now runs another"):
        run_cell("queue.task(name='say')(closure('b'))", scope, 4)
    assert {name: task() for name, task in queue.registry.items()} == {"notebook.f": 2, "say": "b"}


RELOADED = """
from shared_parts import Speaker, closure, queue, unwrapped
@queue.task
@unwrapped
def plain(): return WORD
queue.task(closure(WORD))
queue.task(Speaker(WORD).say)
queue.task(name="lambda")(lambda: WORD)
def register():
    @queue.task
    def late(): return WORD
"""


@pytest.mark.filterwarnings("error")
def test_a_reloaded_module_replaces_its_tasks(tmp_path, monkeypatch):
    queue = Queue()
    monkeypatch.setitem(sys.modules, "shared_parts", types.SimpleNamespace(**globals(), queue=queue))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reloaded.py").write_text("WORD = 'a'" + RELOADED)
    module = importlib.import_module("reloaded")
    module.register()
    (tmp_path / "reloaded.py").write_text("WORD = 'newer'" + RELOADED)
    importlib.reload(module).register()
    del sys.modules["reloaded"]
    assert [task() for task in queue.registry.values()] == ["newer"] * 5


@pytest.mark.parametrize(
    "method",
    [
        "@queue.task\n def f(self, a): ...",
        "@queue.task\n @wrapped\n async def f(self): ...",
        "@queue.batch\n def f(self, items): ...",
        "@classmethod\n @queue.task\n def f(cls): ...",
        "@queue.task\n @classmethod\n def f(cls): ...",
    ],
)
def test_a_method_with_nothing_to_call_it_on_is_refused(method):
    with pytest.raises(InvalidRequest, match=r"Mailer\.f is a method"):
        run_cell(f"class Mailer:\n {method}", {**globals(), "queue": Queue()}, 1)


def test_bound_and_static_methods_and_async_objects_run():
    queue = Queue()

    class Tools:
        @staticmethod
        @queue.task
        def outer(n):
            return n

        @queue.task
        @staticmethod
        async def inner(n):
            return n

    bound = queue.task(Speaker("a").say)
    called = queue.task(name="called")(Speaker("b"))
    partial = queue.task(name="partial")(functools.partial(Speaker("c"), 3))
    assert [task.is_async for task in (bound, called, partial, Tools.inner)] == [False, True, True, True]
    with testing.inline(queue):
        jobs = [Tools().outer.delay(1), Tools().inner.delay(2), bound.delay(), called.delay(2), partial.delay()]
        assert [job.result() for job in jobs] == [1, 2, "a", "bb", "ccc"]


def every_kind(a, b=1, /, c=2, *, d, e=3):
    return lambda: a


def renaming(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x, d=1)

    return wrapper


@pytest.mark.parametrize(
    "function",
    [
        every_kind,
        lambda: None,
        lambda a=1, /, **named: None,
        lambda a, *rest, d=1: None,
        functools.partial(every_kind, 1, d=2),
        Speaker("a").say,
        renaming(every_kind),
    ],
)
def test_a_call_is_refused_exactly_when_python_would_refuse_it(function):
    queue = Queue()
    task = queue.task(name="task")(function)
    with testing.record(queue):
        for args in [(), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4)]:
            for names in ["", "a", "d", "cd", "de", "x"]:
                kwargs = dict.fromkeys(names, 1)
                try:
                    function(*args, **kwargs)
                except TypeError:
                    with pytest.raises(WrongArguments):
                        task.delay(*args, **kwargs)
                else:
                    task.delay(*args, **kwargs)


def test_a_decorator_may_supply_arguments():
    queue = Queue()
    task = queue.task(name="task")(wrapped(lambda session, n: [session, n]))
    with testing.inline(queue):
        assert task.delay(1).result() == ["session", 1]


@pytest.mark.parametrize(
    "send",
    [
        lambda q, add, each: add.delay(1),
        lambda q, add, each: asyncio.run(add.adelay(1, 2, 3)),
        lambda q, add, each: add.options(priority=1).apply_async((1, 2), {"c": 3}),
        lambda q, add, each: q.enqueue(add, [1]),
        lambda q, add, each: q.enqueue_many(add, [(1, 2), (1,)]),
        lambda q, add, each: q.enqueue_many(add, [JobSpec((1,), {"c": 1})]),
        lambda q, add, each: q.transaction().enqueue(add, [1]),
        lambda q, add, each: add.s(1).delay(),
        lambda q, add, each: (add.s(1, 2) | add.s(1, 2)).delay(),
        lambda q, add, each: (add.s(1, 2) | add.si(1)).delay(),
        lambda q, add, each: chord(group(), add.s(1, 2)).delay(),
        lambda q, add, each: q.schedules.put("tick", add, "@daily", args=[1]),
        lambda q, add, each: q.periodic("@daily")(add),
        lambda q, add, each: each.delay(1, 2),
        lambda q, add, each: each.delay(),
    ],
)
def test_every_way_to_enqueue_checks_the_arguments(namespace, send):
    queue = Queue()
    add = queue.task(name="add")(lambda a, b: a + b)
    each = queue.batch(name="each")(lambda items: None)
    with pytest.raises(WrongArguments, match="cannot take these arguments") as caught:
        send(queue, add, each)
    assert isinstance(caught.value, TypeError)
    assert not queue.jobs.list().items


def test_a_call_by_name_is_not_checked():
    queue = Queue()
    task = queue.task(name="task")(lambda: None)
    with testing.record(queue):
        queue.enqueue("task", ["for a newer worker"])
        with pytest.raises(WrongArguments):
            queue.enqueue(task, ["for a newer worker"])


def test_task_defaults_apply_where_a_task_says_nothing(namespace):
    defaults = {"queue": "shop", "max_retries": 1, "rate_limit": "5/s", "burst": 9, "dont_retry_on": KeyError}
    with Queue(task_defaults=defaults) as queue:
        plain = queue.task(one)
        own = queue.task(max_retries=7, rate_limit="1/s", queue=None)(two)
        infos = [task.delay().info() for task in (plain, own)]
    assert [(info.queue, info.max_retries) for info in infos] == [("shop", 1), ("default", 7)]
    assert (plain.defaults["burst"], own.defaults.get("burst")) == (9, None)
    assert own.gives_up_on(KeyError())


@pytest.mark.parametrize(
    "defaults", [{"name": "a"}, {"aliases": ["a"]}, {"retries": 1}, {"timeout": -1}, {"retry_on": 1}, ["queue"]]
)
def test_bad_task_defaults_are_refused_by_the_queue(defaults):
    with pytest.raises(InvalidRequest, match="task_defaults"):
        Queue(task_defaults=defaults)
