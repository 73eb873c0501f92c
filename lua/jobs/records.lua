-- Loads job records and saves those that changed. A job is addressed by its sequence number, as a
-- string. Records and bodies live in hashes of a hundred, called pages.
--
-- `job.x` holds the explicit options and the state of features; it is nil for a job that uses none.
local batch = require("runtime/write_buffer")
local context = require("runtime/context")
local layout = require("jobs/layout")

local prefix, meta, RECORD = context.prefix, context.meta, layout.RECORD
local sub = string.sub
local cache, changed = {}, {}

local records = { changed = changed }
context.loaded = cache

function records.decode(seq, packed)
  local id, queue, task, state, lease, x, priority, retries, size, created, due, started, finished, claim, returned =
    struct.unpack(RECORD, packed)
  return {
    seq = seq, id = id, queue = queue, task = task, state = state, lease = lease,
    x = x ~= "" and cjson.decode(x) or nil,
    priority = priority, retries = retries, size = size, returned = returned == 1,
    created = created, due = due, started = started, finished = finished, claim = claim,
  }
end

-- Reads one kind of page ("jobs:", "payloads:", "results:", "labels:") for many jobs, by sequence number.
function records.fetch(kind, seqs)
  local pages, values = {}, {}
  for i = 1, #seqs do
    local page = sub(seqs[i], 1, -3)
    local wanted = pages[page]
    if wanted then wanted[#wanted + 1] = seqs[i] else pages[page] = { seqs[i] } end
  end
  for page, wanted in pairs(pages) do
    local found = redis.call("HMGET", prefix .. kind .. page, unpack(wanted))
    for i = 1, #wanted do values[wanted[i]] = found[i] end
  end
  return values
end

function records.put(kind, job, value)
  batch.add("HSET", kind .. sub(job.seq, 1, -3), job.seq, value)
end

function records.drop(kind, job)
  batch.add("HDEL", kind .. sub(job.seq, 1, -3), job.seq)
end

-- Returns a table from sequence number to job, false where there is none.
function records.load(seqs)
  local missing = {}
  for i = 1, #seqs do
    if cache[seqs[i]] == nil then missing[#missing + 1] = seqs[i] end
  end
  for seq, packed in pairs(records.fetch("jobs:", missing)) do
    cache[seq] = packed and records.decode(seq, packed)
  end
  return cache
end

-- `packed` saves reading a record that the caller has just read.
function records.get(seq, packed)
  if cache[seq] == nil then
    packed = packed or redis.call("HGET", prefix .. "jobs:" .. sub(seq, 1, -3), seq)
    cache[seq] = packed and records.decode(seq, packed)
  end
  return cache[seq]
end

local known = {}

function records.find(id)
  local seq = known[id] or redis.call("HGET", prefix .. layout.directory(id), id)
  return seq and records.get(seq)
end

-- Loads many jobs in few calls, ahead of their `find`.
function records.find_ahead(ids)
  local directories, seqs = {}, {}
  for _, id in ipairs(ids) do
    local directory = layout.directory(id)
    directories[directory] = directories[directory] or {}
    table.insert(directories[directory], id)
  end
  for directory, listed in pairs(directories) do
    for i, seq in ipairs(redis.call("HMGET", prefix .. directory, unpack(listed))) do
      if seq then known[listed[i]], seqs[#seqs + 1] = seq, seq end
    end
  end
  records.load(seqs)
end

function records.save(job)
  changed[job.seq] = job
end

-- The job's extras, for writing.
function records.extras(job)
  job.x = job.x or {}
  changed[job.seq] = job
  return job.x
end

function records.create(job)
  meta.seq = meta.seq + 1
  job.seq = context.int(meta.seq)
  local page = math.floor(meta.seq / 100)
  if page ~= meta.page then
    meta.page = page
    batch.add("ZADD", "pages", page, page)
  end
  cache[job.seq], changed[job.seq], known[job.id] = job, job, job.seq
  batch.add("HSET", layout.directory(job.id), job.id, job.seq)
end

local thinned = {}

-- Removes a job and its bodies. It must already be out of every index.
function records.delete(job)
  cache[job.seq], changed[job.seq] = false, nil
  thinned[sub(job.seq, 1, -3)] = true
  batch.add("HDEL", layout.directory(job.id), job.id)
  records.drop("jobs:", job)
  records.drop("payloads:", job)
  if job.returned then records.drop("results:", job) end
  local x = job.x
  if not x then return end
  if x.label then records.drop("labels:", job) end
  if x.errors then redis.call("DEL", prefix .. "errors:" .. job.seq) end
  if x.payload_blob then redis.call("UNLINK", prefix .. "blob:" .. x.payload_blob) end
  if x.result_blob then redis.call("UNLINK", prefix .. "blob:" .. x.result_blob) end
end

function context.writers.records()
  local pack, add = struct.pack, batch.add
  for seq, job in pairs(changed) do
    local x = job.x
    add("HSET", "jobs:" .. sub(seq, 1, -3), seq, pack(RECORD, job.id, job.queue, job.task, job.state, job.lease,
      x and next(x) and cjson.encode(x) or "", job.priority, job.retries, job.size,
      job.created, job.due, job.started, job.finished, job.claim, job.returned and 1 or 0))
  end
  if not next(thinned) then return end
  batch.flush()
  for page in pairs(thinned) do
    if redis.call("EXISTS", prefix .. "jobs:" .. page) == 0 then
      add("ZREM", "pages", page)
      if tonumber(page) == meta.page then meta.page = 0 end
    end
  end
end

return records
