-- Redis embeds Lua 5.1. Our loader expands each require("name") before Redis sees the script.
std = "lua51"
read_globals = { "redis", "KEYS", "ARGV", "cjson", "cmsgpack", "struct", "bit" }
not_globals = { "io", "os", "debug", "package", "print", "dofile", "loadfile", "module" }
max_line_length = 120
