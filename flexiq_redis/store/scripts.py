"""Loads a Lua script, with the modules that it requires folded in."""

import re
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from importlib.resources import files

_REQUIRE = re.compile(r'require\("([\w/]+)"\)')
_CALLERS = ("producer", "worker", "operator", "read")
_FLAGS = re.compile(r"-- flags: (\S+)")
_KEY_NAMES = 'local KEY = require("runtime/key_names")\n'
_KEY = re.compile(r"\bKEY\.(\w+)")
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
    name: str
    source: bytes
    sha: bytes
    ticketed: bool
    """Whether it keeps a receipt, and so needs a ticket."""


@cache
def _key_names() -> dict[str, str]:
    text = files("flexiq_redis").joinpath("lua", "runtime", "key_names.lua").read_text(encoding="utf-8")
    return dict(re.findall(r'^  (\w+) = (".*?"),', text, re.MULTILINE))


def _read(*path: str) -> str:
    """With key names written in, which spares every call the making of their table."""
    text = files("flexiq_redis").joinpath("lua", *path).read_text(encoding="utf-8")
    return _KEY.sub(lambda match: _key_names()[match[1]], text.replace(_KEY_NAMES, ""))


@cache
def load(name: str) -> Script:
    paths = (("commands", caller, f"{name}.lua") for caller in _CALLERS)
    text = _read(*next(path for path in paths if files("flexiq_redis").joinpath("lua", *path).is_file()))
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
    sha = sha1(source, usedforsecurity=False).hexdigest().encode()
    return Script(name, source, sha, "runtime/idempotency" in modules)
