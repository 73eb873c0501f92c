-- flags: no-writes
-- Reads a task's document (see policy).
--
-- In: name.
return cjson.encode(require("jobs/policy").task(require("runtime/context").request.name))
