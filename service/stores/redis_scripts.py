"""The Redis store's writes, each one Lua script and so all or none.

Every key that a script uses is among its KEYS, so that Redis can hold it back while their slot moves.
A script that may find nothing to do still writes: WAIT then covers the earlier write that it relies on.
"""

from service.stores.records import KEY_DIGITS, RECENT_SAVES

# KEYS are the bucket's erased users, its users, its seen event ids and its count of writes; then the users' own.
_KEEP = """
redis.call('INCR', KEYS[4])
local function keep(key, user, ts, body)
  local erased_until = redis.call('HGET', KEYS[1], user)
  if erased_until and tonumber(ts) <= tonumber(erased_until) then return false end
  redis.call('ZADD', KEYS[2], 'NX', 0, user)
  redis.call('ZADD', key, ts, body)
  return true
end
"""

ADD_LISTS = _KEEP + "for at = 1, #ARGV / 3 do keep(KEYS[4 + at], unpack(ARGV, 3 * at - 2, 3 * at)) end"

# A user's state is one string, "saves|hidden", so that a batch of users is one MGET.
ADD_EVENTS = (
    _KEEP
    + f"""
local accepted = {{}}
for at = 1, #ARGV / 6 do
  local user, ts, body, fingerprint, saved, hidden = unpack(ARGV, 6 * at - 5, 6 * at)
  local new = redis.call('ZADD', KEYS[3], 'NX', ts, fingerprint) == 1 and keep(KEYS[3 + 2 * at], user, ts, body)
  if new and (saved ~= '' or hidden ~= '') then
    local key = KEYS[4 + 2 * at]
    local saves, hides = string.match(redis.call('GET', key) or '|', '(%x*)|(%x*)')
    redis.call('SET', key, string.sub(saves .. saved, -{RECENT_SAVES * KEY_DIGITS}) .. '|' .. hides .. hidden)
  end
  accepted[at] = new and 1 or 0
end
return accepted
"""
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
