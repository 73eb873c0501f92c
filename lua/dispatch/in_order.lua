-- One task's lane as a source of jobs; see candidates.
local fronts = require("dispatch/lane_fronts")
local ready = require("dispatch/ready")

local in_order = {}

function in_order.take(source, view, wish, seqs)
  source.cursor = source.cursor or fronts.open(ready.lane(source.queue, source.task))
  local count = fronts.take(source.cursor, wish.rivals and 1 or wish.starts, wish.share, seqs)
  view.rerank(view, source, source.cursor.rank)
  return count, count
end

function in_order.close(source)
  fronts.close(source.cursor)
  ready.set_head(source.queue, "p" .. source.task, source.cursor.rank)
end

return in_order
