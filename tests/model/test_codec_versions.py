"""Payloads that one version of a class wrote, read by another."""

import enum
from dataclasses import dataclass, field, make_dataclass

import pydantic
import pytest

from flexiq_redis.model.errors import PayloadMismatch, UndecodablePayload
from tests.model.test_codec_classes import knowing


def record(*names, slots=False, **namespace):
    return make_dataclass("Thing", names, slots=slots, namespace=namespace)


def model(*names, kind=int, retired=(), extra="ignore"):
    made = pydantic.create_model("Thing", __config__={"extra": extra}, **dict.fromkeys(names, (kind, ...)))
    made.__retired_fields__ = retired
    return made


def holding(inner):
    """Its URL makes it travel as pydantic's JSON."""
    return pydantic.create_model("Holder", url=(pydantic.HttpUrl, URL), things=(list[inner], ...))


def label(self):
    self.label = "set"


def read(value, reader, **how):
    return knowing(reader).decode_value(knowing(type(value)).encode_value(value), **how)


URL = pydantic.HttpUrl("https://example.com/")
NEWER = [
    (record("a", "b")(1, 2), record("a")),
    (record("a", "b", slots=True)(1, 2), record("a", slots=True)),
    (record("a", "b", __post_init__=label)(1, 2), record("a", __post_init__=label)),
    (record("a", "b")(1, 2), record("a", __post_init__=label)),
    (model("a", "b")(a=1, b=2), model("a")),
    (model("a", "b")(a=1, b=2), model("a", extra="allow")),
    (model("a", "b", kind=pydantic.HttpUrl)(a=URL, b=URL), model("a", kind=pydantic.HttpUrl)),
    (holding(model("a", "b"))(things=[{"a": 1, "b": 2}]), holding(model("a"))),
]


@pytest.mark.parametrize(("value", "reader"), NEWER)
def test_an_unknown_field_is_never_dropped_from_what_a_task_is_given(value, reader):
    with pytest.raises(PayloadMismatch, match=r"b' is unknown here.*__retired_fields__"):
        knowing(reader).decode_call(knowing(type(value)).encode_call([], {"values": [value]}))
    with pytest.raises(PayloadMismatch):
        read(value, reader)


@pytest.mark.parametrize(("value", "reader"), NEWER)
def test_an_older_caller_can_read_a_newer_result(value, reader):
    assert type(read(value, reader, whole=False)) is reader


@pytest.mark.parametrize(
    ("value", "reader"),
    [
        (record("a")(1), record("a", "b")),
        (model("a")(a=1), model("a", "b")),
        (enum.Enum("Thing", "A B").B, enum.Enum("Thing", "A")),
        (enum.Flag("Thing", "A B")(3), enum.Flag("Thing", "A")),
        (enum.Flag("Thing", "A B")(3), enum.Flag("Thing", "A", boundary=enum.CONFORM)),
        (enum.Flag("Thing", "A B")(3), enum.Flag("Thing", "A", boundary=enum.EJECT)),
        (record("a")(1), int),
    ],
)
@pytest.mark.parametrize("whole", [True, False])
def test_what_cannot_be_rebuilt_is_a_mismatch(value, reader, whole):
    with pytest.raises(PayloadMismatch):
        read(value, reader, whole=whole)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b'~["complex",1,2]', PayloadMismatch),
        (b'~["time","09:00:00","Mars/Olympus",0]', PayloadMismatch),
        (b"~[1,2]", UndecodablePayload),
        (b'~["object",1,2]', UndecodablePayload),
        (b'~["date","soon"]', UndecodablePayload),
        (b'~["dict",1]', UndecodablePayload),
        (b"~[", UndecodablePayload),
    ],
)
def test_newer_payloads_are_told_from_malformed_ones(data, error):
    with pytest.raises(UndecodablePayload) as caught:
        knowing(int).decode_value(data)
    assert type(caught.value) is error


@pytest.mark.parametrize(
    ("value", "reader"),
    [
        (record("a", "b")(1, 2), record("a", __retired_fields__=["b"])),
        (model("a", "b")(a=1, b=2), model("a", retired=["b"])),
        (
            model("a", "b", kind=pydantic.HttpUrl)(a=URL, b=URL),
            model("a", kind=pydantic.HttpUrl, retired=["b"], extra="forbid"),
        ),
        (holding(model("a", "b"))(things=[{"a": 1, "b": 2}]), holding(model("a", retired=["b"]))),
    ],
)
def test_a_retired_field_is_dropped(value, reader):
    assert "b" not in vars(read(value, reader))


def test_a_retired_fields_class_may_be_gone():
    class Thing(pydantic.BaseModel):
        a: int
        __retired_fields__ = ("b",)

    payload = knowing(Thing).encode_value(Thing(a=1)).replace(b'"a":1', b'"a":1,"b":["object","shop.Gone",{}]')
    assert knowing(Thing).decode_value(payload) == Thing(a=1)


def test_an_int_flag_tells_a_newer_name_from_a_bit_with_no_name():
    older, newer = enum.IntFlag("Thing", "A"), enum.IntFlag("Thing", "A B")
    with pytest.raises(PayloadMismatch, match="a bit of 3"):
        read(newer(3), older)
    assert (read(newer(1), older), read(older(9), older), read(newer(3), older, whole=False)) == (1, 9, 3)


def test_attributes_arrive_whoever_set_them():
    value = record("a", __post_init__=label)(1)
    value.note = "from outside"
    assert vars(read(value, record("a"))) == vars(value)
    assert knowing(int).readable_value(knowing(type(value)).encode_value(value)) == vars(value)


@dataclass(frozen=True)
class Frozen:
    a: int = field(default=1)

    def __post_init__(self):
        object.__setattr__(self, "label", "set")


@pytest.mark.parametrize("cls", [Frozen, record("a", __post_init__=label)])
def test_attributes_that_were_stored_without_their_list_still_arrive(cls):
    payload = f'~["object","{cls.__module__}.{cls.__qualname__}",{{"a":1,"label":"stored"}}]'
    assert vars(knowing(cls).decode_value(payload.encode())) == {"a": 1, "label": "stored"}
