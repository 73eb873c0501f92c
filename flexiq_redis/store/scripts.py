"""Loads a Lua script, with the modules that it requires folded in."""

import re
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from importlib.resources import files

_REQUIRE = re.compile(r'require\("([\w/]+)"\)')
_CALLERS = ("producer", "worker", "operator", "read")
_FLAGS = re.compile(r"-- flags: (\S+)")
_COMMENT_LINE = re.compile(r"^ *--.*\n", re.MULTILINE)

# A module's closures are made only when it is first required, so a feature that a call does not use
# costs that call nothing.
_LOADER = """\
local loaded = {{}}
local function require(name)
  local module = loaded[name]
  if module then return module
{branches}
  end
  loaded[name] = module
  return module
end
"""


@dataclass(frozen=True, slots=True)
class Script:
    source: bytes
    sha: bytes
    ticketed: bool
    """Whether it keeps a receipt, and so needs a ticket."""


def _read(*path: str) -> str:
    return files("flexiq_redis").joinpath("lua", *path).read_text(encoding="utf-8")


@cache
def load(name: str) -> Script:
    scripts = (files("flexiq_redis").joinpath("lua", "commands", caller, f"{name}.lua") for caller in _CALLERS)
    text = next(script for script in scripts if script.is_file()).read_text(encoding="utf-8")
    modules: dict[str, str] = {}
    wanted = _REQUIRE.findall(text)
    for module in wanted:
        if module not in modules:
            modules[module] = _read(*f"{module}.lua".split("/"))
            wanted.extend(_REQUIRE.findall(modules[module]))
    branches = "\n".join(
        f'  elseif name == "{module}" then module = (function()\n{body}end)()' for module, body in modules.items()
    )
    flags = _FLAGS.match(text)
    shebang = f"#!lua flags={flags[1]}\n" if flags else "#!lua\n"
    source = (shebang + _COMMENT_LINE.sub("", _LOADER.format(branches=branches) + text)).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode(), "runtime/idempotency" in modules)
