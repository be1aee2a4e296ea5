"""The Redis store's writes, each one Lua script and so all or none.

Every key that a script uses is among its KEYS, so that Redis can hold it back while their slot moves.
A script that may find nothing to do still writes: WAIT then covers the earlier write that it relies on.
"""

from service.stores.records import KEY_DIGITS, RECENT_SAVES


def _for_each_row(width: int, step: str) -> str:
    """A script that does `step` for each row of ARGV, which starts with a user, a time and a body.

    KEYS are the bucket's erased users, its users, its seen event ids and its count of writes; then the users' own.
    Redis answers nobody meanwhile, so what can be asked or written for many rows at once is.
    """
    return f"""
redis.call('INCR', KEYS[4])
local rows, answers = #ARGV / {width}, {{}}
for first = 1, rows, 1000 do -- `unpack` has a limit
  local last, users, kept = math.min(rows, first + 999), {{}}, {{}}
  for row = first, last do users[#users + 1] = ARGV[{width} * (row - 1) + 1] end
  local erased_until = redis.call('HMGET', KEYS[1], unpack(users))
  local function keep(row, key, user, ts, body)
    local quiet = erased_until[row - first + 1]
    if quiet and tonumber(ts) <= tonumber(quiet) then return false end
    redis.call('ZADD', key, ts, body)
    local filled = #kept
    kept[filled + 1], kept[filled + 2] = '0', user
    return true
  end
  for row = first, last do {step} end
  if #kept > 0 then redis.call('ZADD', KEYS[2], 'NX', unpack(kept)) end
end
return answers
"""


ADD_LISTS = _for_each_row(3, "keep(row, KEYS[4 + row], unpack(ARGV, 3 * row - 2, 3 * row))")

# A user's state is one string, "saves|hidden", so that a batch of users is one MGET.
ADD_EVENTS = _for_each_row(
    6,
    f"""
    local user, ts, body, fingerprint, saved, hidden = unpack(ARGV, 6 * row - 5, 6 * row)
    local first_sent = redis.call('ZADD', KEYS[3], 'NX', ts, fingerprint) == 1
    local new = first_sent and keep(row, KEYS[3 + 2 * row], user, ts, body)
    if new and (saved ~= '' or hidden ~= '') then
      local key = KEYS[4 + 2 * row]
      local saves, hides = string.match(redis.call('GET', key) or '|', '(%x*)|(%x*)')
      redis.call('SET', key, string.sub(saves .. saved, -{RECENT_SAVES * KEY_DIGITS}) .. '|' .. hides .. hidden)
    end
    answers[row] = new and 1 or 0
""",
)

# ARGV are pairs of an event id's fingerprint and a bucket. Says which ids belong to that bucket.
CLAIM = """
redis.call('HINCRBY', KEYS[1], 'writes', 1)
local owned = {}
for at = 1, #ARGV / 2 do
  local fingerprint, bucket = ARGV[2 * at - 1], ARGV[2 * at]
  redis.call('HSETNX', KEYS[1], fingerprint, bucket)
  owned[at] = redis.call('HGET', KEYS[1], fingerprint) == bucket and 1 or 0
end
return owned
"""

ERASE = """
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZREM', KEYS[2], ARGV[1])
redis.call('DEL', unpack(KEYS, 3))
"""

_JOURNAL = "local order, bodies = KEYS[1], KEYS[2]\n"

APPEND = (
    _JOURNAL
    + """
local time, last = redis.call('TIME'), redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2]
local sequence = math.max(tonumber(last or 0), time[1] * 1000000 + time[2])
for at = 1, #ARGV, 2 do
  sequence = sequence + 1
  redis.call('ZADD', order, string.format('%.0f', sequence), ARGV[at])
  redis.call('HSET', bodies, ARGV[at], ARGV[at + 1])
end
"""
)

READ = (
    _JOURNAL
    + """
local found = redis.call('ZRANGEBYSCORE', order, '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[2])
local entries = {}
for at = 1, #found, 2 do
  entries[#entries + 1] = {tonumber(found[at + 1]), found[at], redis.call('HGET', bodies, found[at])}
end
return entries
"""
)

# With a third argument, it returns the bodies that the journal does not hold afterwards.
SQUASH = (
    _JOURNAL
    + """
local key, dropped = redis.call('ZRANGEBYSCORE', order, ARGV[1], ARGV[1])[1], {}
if not key then return ARGV[3] and {ARGV[2]} end
for _, old in ipairs(redis.call('ZRANGEBYSCORE', order, '-inf', ARGV[1])) do
  if ARGV[3] then dropped[#dropped + 1] = redis.call('HGET', bodies, old) end
  redis.call('HDEL', bodies, old)
end
redis.call('HSET', bodies, key, ARGV[2])
redis.call('ZREMRANGEBYSCORE', order, '-inf', '(' .. ARGV[1])
return dropped
"""
)
