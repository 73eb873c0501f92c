-- The name of everything in Redis, after the namespace's prefix. Changing one changes the stored format.
-- In the comments a space stands for a tab. The loader writes these into each script as literals.
return {
  audit = "audit", -- stream; also audit:everyday
  receipt = "receipt:", -- CONNECTION; string: its last request's number and reply, for a minute
  replies = "replies:", -- REQUEST; hash: by step, the replies to a request with an idempotency key, for a minute
  continuations = "work", -- list of JSON

  ids = "ids:", -- BUCKET; hash: id to sequence number
  pages = "pages", -- sorted set of the pages that exist
  jobs = "jobs:", -- PAGE; hash of records
  payloads = "payloads:", -- PAGE; hash
  results = "results:", -- PAGE; hash
  labels = "labels:", -- PAGE; hash
  blob = "blob:", -- NAME; string: a large body
  errors = "errors:", -- SEQ; list
  frames = "frames", -- hash: tracebacks' frames by digest, and "#DIGEST" how many use each
  watchers = "watchers:", -- SEQ; set of inboxes
  counts = "counts:", -- QUEUE; hash
  format1_counts = "counts", -- hash, for all queues, until it has been migrated
  totals = "totals", -- hash
  activity = "activity:", -- WIDTH:START, in minutes; hash by queue
  rollups = "rollups", -- sorted set of periods of activity, by when each is rolled up
  format1_minute = "minute:", -- NUMBER; hash, which format 1 had in place of activity
  events = "events", -- stream
  bare = "finished:bare", -- sorted set, by when each job may go
  heavy = "finished:heavy", -- the same
  proof = "finished:proof", -- the same
  returned = "finished:result", -- the same
  promised = "finished:promised", -- the same
  dead = "dead", -- sorted set, by time of death
  dead_expiry = "dead:expiry", -- sorted set
  growing = "growing", -- set of the tasks that have added to a full Redis

  queues = "queues", -- set
  lane = "lane:", -- QUEUE TASK [KEY]; sorted set of runs
  heads = "heads:", -- QUEUE; sorted set
  due = "due:", -- QUEUE; sorted set
  expiry = "expiry", -- sorted set
  buckets = "buckets", -- hash
  starved = "starved", -- set of queues
  waiters = "waiters", -- hash: by limit, the queues in line for it
  leases = "leases", -- sorted set, by when each ends
  lease = "lease:", -- ID; hash
  held = "held:", -- LEASE; set
  cancels = "cancels:", -- LEASE; set
  workers = "workers", -- sorted set
  worker = "worker:", -- ID; hash
  signal = "signal:", -- WORKER; token
  profile = "profile:", -- DIGEST; set of tasks
  sharing = "sharing:", -- PROFILE; set of leases
  wake = "wake:", -- QUEUE PROFILE; token
  offers = "offers:", -- QUEUE; sorted set
  timekeepers = "timekeepers", -- hash: by profile, the lease that will look when something falls due

  key_states = "key_states:", -- QUEUE; hash
  format1_key = "key:", -- QUEUE KEY; string, until it has been migrated
  keys = "keys:", -- QUEUE; sorted set, by pending jobs
  turns = "turns:", -- QUEUE TASK; sorted set
  oldest = "oldest:", -- QUEUE TASK; sorted set
  group = "group:", -- QUEUE TASK KEY; sorted set
  groups = "groups:", -- QUEUE; set
  ripe = "ripe:", -- QUEUE TASK; sorted set
  batches = "batches", -- hash of thresholds
  unique = "unique:", -- BUCKET; hash
  windows = "windows", -- sorted set
  dependents = "dependents:", -- SEQ; list
  format1_children = "children:", -- SEQ; set, which format 1 had in place of dependents
  edges = "edges:", -- NUMBER; the dependents of a job that has ended, until all have been told
  inputs = "inputs:", -- SEQ; list
  schedules = "schedules", -- hash; also schedules:payloads, :paused, :apps and :tasks:MODULE
  ticks = "ticks:", -- due:APP, a sorted set, and wake:APP, a token
  workflows = "workflows", -- hash; also workflows:versions:NAME and :definitions
  run = "run:", -- ID; hash; also run:ID:visits and :events
  runs = "runs:", -- all, ended and due:SEALER, sorted sets; sealers, a set; wake:SEALER, a token
  tokens = "tokens", -- hash
  webhooks = "webhooks", -- hash; also webhooks:PART:NAME
}
