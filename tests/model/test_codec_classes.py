import enum
import functools
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypedDict, TypeVar
from uuid import UUID, uuid4

import pydantic
import pytest

from flexiq_redis.model.codec import Codec
from flexiq_redis.model.errors import InvalidRequest, UndecodablePayload, UnsupportedValue

if TYPE_CHECKING:
    from fractions import Fraction

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class Line:
    colour: "Colour"
    parts: "tuple[Line, ...]" = ()


@dataclass
class Order:
    lines: "list[Line] | Fraction"
    cents: int = 1
    notes: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.cents *= 100
        self.label = f"{self.cents}c"


class User(pydantic.BaseModel, extra="allow"):
    id: UUID = pydantic.Field(default_factory=uuid4)
    name: Annotated[str, pydantic.AfterValidator(lambda name: name + "!")] = pydantic.Field(alias="userName")
    seen: datetime | None = None
    access: Access = Access.READ
    _visits: int = 0


class Site(pydantic.BaseModel):
    url: pydantic.HttpUrl
    id: UUID = pydantic.Field(default_factory=uuid4)
    anything: Any = None
    password: pydantic.SecretStr | None = None


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Envelope(TypedDict):
    line: Line


def knowing(annotation):
    def task(value): ...

    task.__annotations__["value"] = annotation
    codec = Codec()
    codec.learn(task)
    return codec


def send(value, annotation):
    return knowing(annotation).decode_value(knowing(annotation).encode_value(value))


@pytest.mark.parametrize(
    "annotation",
    [
        Order,
        Envelope,
        dict[str, list["Line"]] | None,
        Annotated[Line, "a note"],
        "Fraction | list[Line]",
        "missing.Box['Line']",
    ],
)
def test_classes_are_found_through_generics_fields_and_undefined_names(annotation):
    line = Line(Colour.RED, (Line(Colour.RED),))
    copy = send(line, annotation)
    assert copy == line
    assert copy.colour is Colour.RED


def test_return_annotations_count_and_wrappers_are_seen_through():
    def task(a) -> Access: ...

    codec = Codec()
    codec.learn(functools.partial(functools.cache(task), 1))
    both = Access.READ | Access.WRITE
    assert codec.decode_value(codec.encode_value(both)) is both


def test_a_class_defined_after_first_use_is_found(monkeypatch):
    codec = knowing("Late")
    with pytest.raises(UnsupportedValue):
        codec.encode_value(Access.READ)
    monkeypatch.setitem(globals(), "Late", Access)
    assert codec.decode_value(codec.encode_value(Access.READ)) is Access.READ


@pytest.mark.parametrize("annotation", [int, Literal["Line"], "Literal['Line']", "not a type!"])
def test_a_class_that_no_annotation_names_is_refused(annotation):
    with pytest.raises(UnsupportedValue, match="annotations"):
        knowing(annotation).encode_value(Line(Colour.RED))


def test_a_subclass_is_not_passed_off_as_its_base():
    with pytest.raises(UnsupportedValue, match="Rush"):
        knowing(Order).encode_value(type("Rush", (Order,), {})([]))


def test_errors_lead_through_fields():
    with pytest.raises(UnsupportedValue, match=r"at args\[0\]\.lines\[0\],"):
        knowing(Order).encode_call([Order([object()])], None)


def test_post_init_does_not_run_twice():
    assert vars(send(Order([], 2), Order)) == {"lines": [], "cents": 200, "notes": [], "label": "200c"}


def test_a_field_added_since_the_enqueue_takes_its_default():
    payload = b'~["object","%s.Order",{%s}]'
    assert knowing(Order).decode_value(payload % (__name__.encode(), b'"lines":null')).notes == []
    with pytest.raises(UndecodablePayload, match="'lines' is missing"):
        knowing(Order).decode_value(payload % (__name__.encode(), b""))


def test_pydantic_models_come_back_equal_without_validating_again():
    user = User(userName="Ada", seen="2030-01-01T00:00:00+02:00", tags=("a",))
    user._visits = 3
    page = Page[User](items=[user])
    copy = send(page, Page[User])
    assert copy == page
    assert (copy.items[0].name, copy.items[0]._visits) == ("Ada!", 3)
    assert copy.items[0].model_fields_set == user.model_fields_set
    root = pydantic.RootModel[list[datetime]]([datetime.now(UTC)])
    assert send(root, type(root)) == root


def test_pydantics_own_types_travel_as_its_json():
    site = Site(url="https://example.com/")
    assert send(site, Site) == site
    assert Codec().readable_value(knowing(Site).encode_value(site))["url"] == "https://example.com/"


@pytest.mark.parametrize("change", [{"password": "x"}, {"anything": (1,)}, {"anything": [Colour.RED]}])
def test_a_model_that_its_json_would_change_is_refused(change):
    with pytest.raises(UnsupportedValue):
        knowing(Site).encode_value(Site(url="https://example.com/", **change))


def test_registered_types_cover_subclasses_that_come_back_equal():
    codec = Codec()
    codec.register_type(Path, str, Path, name="path")
    assert codec.encode_value(Path("a")) == b'~["object","path","a"]'
    assert codec.decode_value(b'~["object","path","a"]') == Path("a")
    with pytest.raises(UnsupportedValue, match="Special"):
        codec.encode_value(type("Special", (type(Path()),), {})("a"))
    with pytest.raises(InvalidRequest, match="taken"):
        codec.register_type(complex, str, complex, name="path")
    with pytest.raises(InvalidRequest, match="supported already"):
        codec.register_type(tuple, list, tuple)


def test_a_registration_beats_an_annotation():
    codec = knowing(Access)
    codec.register_type(Access, lambda access: access.name, Access.__getitem__, name="access")
    assert codec.encode_value([Access.READ]) == b'~["list",["object","access","READ"]]'


SCRIPT = """
from __future__ import annotations
import dataclasses, sys
from flexiq_redis.model.codec import Codec

def task(point: Point): ...
codec = Codec()
codec.learn(task)

@dataclasses.dataclass
class Point:
    x: int

if __name__ == "__main__":
    sys.stdout.buffer.write(codec.encode_value(Point(1)))
    assert "pydantic" not in sys.modules and "cryptography" not in sys.modules
"""


@pytest.mark.parametrize(("command", "module"), [(["shop.py"], "shop"), (["-m", "app.shop"], "app.shop")])
def test_a_script_and_its_importer_agree_on_type_names(tmp_path, command, module):
    (tmp_path / "app").mkdir()
    for path in ("shop.py", "app/shop.py"):
        (tmp_path / path).write_text(SCRIPT)
    data = subprocess.check_output([sys.executable, *command], cwd=tmp_path)
    reader = f"import {module} as shop; print(shop.codec.decode_value({data!r}))"
    assert subprocess.check_output([sys.executable, "-c", reader], cwd=tmp_path) == b"Point(x=1)\n"
