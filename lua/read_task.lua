-- flags: no-writes
-- Reads a task's document (see policy).
--
-- In: name.
return cjson.encode(require("policy").task(require("context").request.name))
