"""Holds the scripts to their layout: each layer uses only itself and those below, with no cycle."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

LUA = Path(__file__).parents[2] / "lua"
LAYERS = ["runtime", "jobs", "dispatch", "features", "commands"]
CODE = {
    path.relative_to(LUA).with_suffix("").as_posix(): re.sub(r"--.*", "", path.read_text())
    for path in LUA.rglob("*.lua")
}
REQUIRES = {name: set(re.findall(r'require\("([\w/]+)"\)', code)) for name, code in CODE.items()}


def layer(name):
    return LAYERS.index(name.partition("/")[0])


def test_no_module_requires_a_higher_layer():
    assert [(name, used) for name in CODE for used in REQUIRES[name] if layer(used) > layer(name)] == []


def test_every_require_is_a_literal_that_the_loader_can_follow():
    assert [name for name, code in CODE.items() if re.search(r'require(?!\("[\w/]+"\))', code)] == []


def test_requires_have_no_cycle_and_leave_no_module_unused():
    assert set(TopologicalSorter(REQUIRES).static_order()) == set(CODE)
    scripts = {name for name in CODE if name.count("/") == 2 and name.startswith("commands/")}
    assert set().union(*REQUIRES.values()) == set(CODE) - scripts


@pytest.mark.parametrize("field", ["key", "group", "unique", "debounce", "waiting", "dependents", "depends", "run"])
def test_the_core_reads_no_field_of_a_feature(field):
    core = [name for name in CODE if layer(name) < LAYERS.index("features")]
    assert [name for name in core if re.search(rf"\bextras\.{field}\b", CODE[name])] == []


def test_one_module_knows_the_names_of_keys():
    assert [name for name, code in CODE.items() if re.search(r'prefix \.\. "\w', code)] == []


def test_one_module_knows_the_layout_of_a_record():
    assert [name for name, code in CODE.items() if "<ssss" in code] == ["jobs/records"]
