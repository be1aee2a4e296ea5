"""The Redis store's writes, each one Lua script and so all or none. KEYS[1] is the prefix of every key it uses."""

from service.stores.records import KEY_DIGITS, RECENT_SAVES

_KEEP = """
local prefix = KEYS[1]
local function keep(kind, user, ts, body)
  local erased_until = redis.call('HGET', prefix .. 'erased', user)
  if erased_until and tonumber(ts) <= tonumber(erased_until) then return false end
  redis.call('ZADD', prefix .. 'users', 'NX', 0, user)
  redis.call('ZADD', prefix .. kind .. user, ts, body)
  return true
end
"""

ADD_LISTS = _KEEP + "for at = 1, #ARGV, 3 do keep('lists:', ARGV[at], ARGV[at + 1], ARGV[at + 2]) end"

# A user's state is one string, "saves|hidden", so that a batch of users is one MGET.
ADD_EVENTS = (
    _KEEP
    + f"""
local accepted = {{}}
for at = 1, #ARGV, 6 do
  local user, ts, body, fingerprint, saved, hidden = unpack(ARGV, at, at + 5)
  local new = redis.call('ZADD', prefix .. 'seen', 'NX', ts, fingerprint) == 1 and keep('events:', user, ts, body)
  if new and (saved ~= '' or hidden ~= '') then
    local key = prefix .. 'state:' .. user
    local saves, hides = string.match(redis.call('GET', key) or '|', '(%x*)|(%x*)')
    redis.call('SET', key, string.sub(saves .. saved, -{RECENT_SAVES * KEY_DIGITS}) .. '|' .. hides .. hidden)
  end
  accepted[#accepted + 1] = new and 1 or 0
end
return accepted
"""
)

ERASE = """
local prefix, user = KEYS[1], ARGV[1]
redis.call('HSET', prefix .. 'erased', user, ARGV[2])
redis.call('ZREM', prefix .. 'users', user)
redis.call('DEL', prefix .. 'state:' .. user, prefix .. 'lists:' .. user, prefix .. 'events:' .. user)
"""

_JOURNAL = "local order, bodies = KEYS[1] .. 'order', KEYS[1] .. 'bodies'\n"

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

SQUASH = (
    _JOURNAL
    + """
local key = redis.call('ZRANGEBYSCORE', order, ARGV[1], ARGV[1])[1]
if not key then return end
redis.call('HSET', bodies, key, ARGV[2])
for _, older in ipairs(redis.call('ZRANGEBYSCORE', order, '-inf', '(' .. ARGV[1])) do
  redis.call('HDEL', bodies, older)
end
redis.call('ZREMRANGEBYSCORE', order, '-inf', '(' .. ARGV[1])
"""
)
