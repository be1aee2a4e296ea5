"""The Redis store's writes, each as one Lua script, which makes it atomic.

Every key that a script uses is among its KEYS, so that Redis can postpone the script while their slot moves.
A script that may find nothing to do still writes: WAIT then covers the earlier write that it relies on.
"""

from evenrank.storage.records import KEY_DIGITS, RECENT_SAVES


def _for_each_row(width: int, step: str) -> str:
    """A script that does `step` for each row of ARGV, which starts with a user, a time and a body.

    KEYS are the bucket's erased users, its users, its seen event ids and its count of rows; then the users' own.
    A script blocks Redis, so it reads and writes many rows with one command wherever it can.
    """
    return f"""
local rows, answers = #ARGV / {width}, {{}}
local arrived = redis.call('INCRBY', KEYS[4], rows) - rows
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
"""


ADD_LISTS = _for_each_row(3, "keep(row, KEYS[4 + row], unpack(ARGV, 3 * row - 2, 3 * row))") + "return {}"

# What a user saved and hid is in three keys, at KEYS[at] and after:
# - the state, "saves|hidden", which is all that lists need, so that a batch of users is one MGET;
# - the marks, a hash from `s` or `h` and an item to "time order", where an undone mark has no order;
# - the saves, a sorted set of order and item by time.
# `mark` changes the last two, and `write_states` then writes each changed state once.
_MARKS = f"""
local changed = {{}}
local function change_of(at)
  changed[at] = changed[at] or {{hidden = {{}}}}
  return changed[at]
end
local function time_and_order(value) return string.match(value or '', '(.+) (.*)') end

local function mark(at, field, ts, active, arrival)
  local old_ts, old_order = time_and_order(redis.call('HGET', KEYS[at + 1], field))
  if old_ts and tonumber(old_ts) > tonumber(ts) then return end
  local was_active, item, change = old_ts and old_order ~= '', string.sub(field, 2), change_of(at)
  local order = active and string.format('%016.0f', arrival) or ''
  redis.call('HSET', KEYS[at + 1], field, ts .. ' ' .. order)
  if string.sub(field, 1, 1) == 's' then
    if was_active then redis.call('ZREM', KEYS[at + 2], old_order .. item) end
    if active then redis.call('ZADD', KEYS[at + 2], ts, order .. item) end
  elseif active and not was_active then
    change.hidden[#change.hidden + 1] = item
  elseif was_active and not active then
    change.rebuild = true
  end
end

local function all_hidden(at)
  local marks, hidden = redis.call('HGETALL', KEYS[at + 1]), {{}}
  for n = 1, #marks, 2 do
    if string.sub(marks[n], 1, 1) == 'h' and string.sub(marks[n + 1], -1) ~= ' ' then
      hidden[#hidden + 1] = string.sub(marks[n], 2)
    end
  end
  return table.concat(hidden)
end

local function write_states()
  for at, change in pairs(changed) do
    local key, latest = KEYS[at], redis.call('ZRANGE', KEYS[at + 2], -{RECENT_SAVES}, -1)
    for n, member in ipairs(latest) do latest[n] = string.sub(member, -{KEY_DIGITS}) end
    local saves, added = table.concat(latest) .. '|', table.concat(change.hidden)
    local bar = string.find(redis.call('GETRANGE', key, 0, {RECENT_SAVES * KEY_DIGITS}), '|', 1, true) or 0
    if bar == #saves and not change.rebuild then -- in place, however many items are hidden
      redis.call('SETRANGE', key, 0, saves)
      if added ~= '' then redis.call('APPEND', key, added) end
    else
      local state = saves .. (change.rebuild and all_hidden(at) or redis.call('GETRANGE', key, bar, -1) .. added)
      if state == '|' then redis.call('DEL', key) else redis.call('SET', key, state) end
    end
  end
end
"""

# KEYS[4 + row] has the events of the row's user. A row that sets or undoes a mark says where their state is.
ADD_EVENTS = (
    _MARKS
    + _for_each_row(
        7,
        """
    local user, ts, body, fingerprint, field, active, at = unpack(ARGV, 7 * row - 6, 7 * row)
    local first_sent = redis.call('ZADD', KEYS[3], 'NX', ts, fingerprint) == 1
    local new = first_sent and keep(row, KEYS[4 + row], user, ts, body)
    if new and field ~= '' then mark(tonumber(at), field, ts, active == '1', arrived + row) end
    answers[row] = new and 1 or 0
""",
    )
    + "write_states() return answers"
)

# KEYS are the bucket's users and its count of rows, then one user's state. ARGV are that user, whether to
# skip a user who has no state, and three values for each mark.
RESTORE_MARKS = (
    _MARKS
    + """
local arrived = redis.call('INCRBY', KEYS[2], #ARGV) - #ARGV
if ARGV[2] == '1' and redis.call('EXISTS', KEYS[3]) == 0 then return end
redis.call('ZADD', KEYS[1], 'NX', 0, ARGV[1])
for n = 3, #ARGV, 3 do mark(3, ARGV[n], ARGV[n + 1], ARGV[n + 2] == '1', arrived + n) end
change_of(3).rebuild = true
write_states()
"""
)

# A full Redis must still run the scripts that free memory.
_EVEN_IF_FULL = "#!lua flags=allow-oom\n"

# KEYS are the bucket's users, then all five keys of some of them. ARGV are a time, then those users.
# A mark has the time of its event, so only a user who loses an event can lose a mark.
EXPIRE = (
    _EVEN_IF_FULL
    + _MARKS
    + """
local older = '(' .. ARGV[1]
for user = 2, #ARGV do
  local first = 5 * user - 8
  local at = first + 2
  redis.call('ZREMRANGEBYSCORE', KEYS[first + 1], '-inf', older)
  if redis.call('ZREMRANGEBYSCORE', KEYS[first], '-inf', older) > 0 then
    local marks = redis.call('HGETALL', KEYS[at + 1])
    for n = 1, #marks, 2 do
      local ts, order = time_and_order(marks[n + 1])
      local hides = string.sub(marks[n], 1, 1) == 'h' and order ~= ''
      if tonumber(ts) < tonumber(ARGV[1]) and not hides then redis.call('HDEL', KEYS[at + 1], marks[n]) end
    end
    if redis.call('ZREMRANGEBYSCORE', KEYS[at + 2], '-inf', older) > 0 then change_of(at) end
  end
  if redis.call('EXISTS', KEYS[first], KEYS[first + 1], KEYS[at + 1]) == 0 then
    redis.call('ZREM', KEYS[1], ARGV[user])
  end
end
write_states()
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

ERASE = (
    _EVEN_IF_FULL
    + """
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('ZREM', KEYS[2], ARGV[1])
redis.call('DEL', unpack(KEYS, 3))
"""
)

_JOURNAL = "local order, bodies = KEYS[1], KEYS[2]\n"

# ARGV says whether an earlier entry with the same key stays, then has pairs of a key and a body.
APPEND = (
    _JOURNAL
    + """
local time, last = redis.call('TIME'), redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2]
local sequence = math.max(tonumber(last or 0), time[1] * 1000000 + time[2])
for at = 2, #ARGV, 2 do
  local kept = ARGV[1] == '1' and redis.call('HGET', bodies, ARGV[at])
  sequence = sequence + 1
  if not kept then redis.call('ZADD', order, string.format('%.0f', sequence), ARGV[at]) end
  redis.call('HSET', bodies, ARGV[at], kept or ARGV[at + 1])
end
"""
)

RESTORE_ENTRIES = (
    _JOURNAL
    + """
for at = 1, #ARGV, 3 do
  redis.call('ZADD', order, ARGV[at], ARGV[at + 1])
  redis.call('HSET', bodies, ARGV[at + 1], ARGV[at + 2])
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
