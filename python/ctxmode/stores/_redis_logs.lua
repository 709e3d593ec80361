-- Every operation on a log in Redis. The arguments are the operation, the caller's id for the log after a "=", its
-- position, the end of the record before that, the TTL in milliseconds, and whether the index has been told of that
-- TTL. An empty argument stands for none.
--
-- A plain log is one list: its id, the number of records that the checkpoint covers, the checkpoint, and the records.
--
-- A fork makes both logs *shared*. Their first records are then in *stems*, which are hidden lists of records. The key
-- of a shared log is a string that names its stems, and says how many records it has of each. The rest is in a hidden
-- list that has the form of a plain log. Release 1 takes every log for a list, so it fails on a shared one before it
-- can write to it.
--
-- Nothing runs when a key expires, so a stem must always have the deadline of the last log that holds it. A sorted set
-- beside it has two entries for each holder: its key, scored by its number of records, and its key after an "@",
-- scored by minus its deadline. So the set's two ends say how long the stem must be, and how long it must live.

local call = redis.call
local operation, id, at, last, ttl = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5])
local index_was_told = ARGV[6] ~= ''

local DONE, REFUSED, TELL_THE_INDEX = 1, -1, 0
local HEADER = 3
local NEVER = 2 ^ 54
-- Each write renews every stem of its log, so their number is limited.
local MOST_STEMS = 8
-- A fork moves up to this many records from one list to another, if that saves a stem.
local FEW = 64

-- Most calls add one record to a plain log and lengthen its life. Such a call ends here, because Lua makes each
-- function below anew on every call. Any other goes on to the general case.
if operation == 'append' and #ARGV == 9 and ARGV[7] == '' and ttl and at > 0 and call('TYPE', KEYS[1]).ok == 'list' then
  local key = KEYS[1]
  local left = call('PTTL', key)
  if left >= 0 and left <= ttl and call('LINDEX', key, 0) == id and call('LLEN', key) == HEADER + at
    and call('LINDEX', key, -1):sub(-#last) == last then
    call('RPUSH', key, ARGV[9])
    call('PEXPIRE', key, ARGV[5])
    return DONE
  end
end

-- Stems and their holders

local time
local function now()
  time = time or call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function expire_at(key, deadline)
  if deadline >= NEVER then call('PERSIST', key) else call('PEXPIREAT', key, string.format('%.0f', deadline)) end
end

local function holders(stem) return stem.key .. ':holders' end

-- No namespace starts with "#", so no scan for logs finds this key.
local function hidden(key) return (key:gsub(':', ':#', 1)) end

-- Gives a stem the length and the deadline that its live holders need.
local function settle(stem)
  local set = holders(stem)
  for _, expired in ipairs(call('ZRANGEBYSCORE', set, string.format('(%.0f', -now()), 0)) do
    call('ZREM', set, expired, expired:sub(2))
  end
  local longest = call('ZRANGE', set, -1, -1, 'WITHSCORES')[2]
  if not longest then return call('DEL', stem.key) end
  call('LTRIM', stem.key, 0, longest - 1)
  local deadline = -call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]
  expire_at(stem.key, deadline)
  expire_at(set, deadline)
end

-- The stems must be settled afterwards.
local function hold(log, deadline)
  expire_at(log.key, deadline)
  expire_at(log.list, deadline)
  for _, stem in ipairs(log.stems) do
    call('ZADD', holders(stem), stem.count, log.key, string.format('%.0f', -deadline), '@' .. log.key)
  end
end

local function release(log, stem)
  call('ZREM', holders(stem), log.key, '@' .. log.key)
  settle(stem)
end

-- Logs of either form. `list` has the records from position `base`, and a plain log has no stems.

local function drop(log)
  call('DEL', log.key, log.list)
  for _, stem in ipairs(log.stems) do release(log, stem) end
end

local function open(key)
  local log, is_whole = { key = key, list = key, base = 0, stems = {} }, true
  if call('TYPE', key).ok == 'string' then
    log.list, log.stems = hidden(key), cjson.decode(call('GET', key))
    for _, stem in ipairs(log.stems) do
      log.base = log.base + stem.count
      is_whole = is_whole and call('LLEN', stem.key) >= stem.count and call('ZSCORE', holders(stem), key)
    end
  end
  log.id, log.length = call('LINDEX', log.list, 0), log.base + call('LLEN', log.list) - HEADER
  if log.id and is_whole then return log end
  -- A log that has lost a part to eviction is gone, as a plain one would be.
  if log.base > 0 then drop(log) end
end

local function create(key, new_id)
  call('RPUSH', key, new_id, 0, '')
  return { key = key, list = key, stems = {} }
end

local function range(log, from, to)
  if from >= to then return {} end
  if from >= log.base then return call('LRANGE', log.list, HEADER + from - log.base, HEADER + to - log.base - 1) end
  local records, start = {}, 0
  local function add(found)
    for _, record in ipairs(found) do records[#records + 1] = record end
  end
  for _, stem in ipairs(log.stems) do
    if from < start + stem.count and to > start then
      add(call('LRANGE', stem.key, math.max(from - start, 0), math.min(to - start, stem.count) - 1))
    end
    start = start + stem.count
  end
  add(range(log, log.base, to))
  return records
end

-- Pushes the arguments from this one on. Lua can unpack only so many at once.
local function push(log, first)
  for i = first, #ARGV, 999 do call('RPUSH', log.list, unpack(ARGV, i, math.min(i + 998, #ARGV))) end
end

local function renew(log)
  if log.stems[1] then
    hold(log, ttl and now() + ttl or NEVER)
    for _, stem in ipairs(log.stems) do settle(stem) end
  elseif ttl then
    call('PEXPIRE', log.key, ARGV[5])
  else
    call('PERSIST', log.key)
  end
end

local log = open(KEYS[1])
-- Whether the caller has this log's records before its position.
local is_known = log and log.id == id and at and at <= log.length
  and (at == 0 or last == '' or range(log, at - 1, at)[1]:sub(-#last) == last)

local function shortens_unannounced()
  local left = ttl and not index_was_told and call('PTTL', KEYS[1])
  return left and (left == -1 or left > ttl)
end

local function tail()
  if not log then return {} end
  if is_known then return { log.id, at, range(log, at, log.length) } end
  local covered = tonumber(call('LINDEX', log.list, 1))
  return { log.id, covered, range(log, covered, log.length), covered > 0 and call('LINDEX', log.list, 2) or nil }
end

-- Further arguments: the length that a new checkpoint covers (or nothing), the checkpoint, the records.
if operation == 'append' then
  if not (is_known and at == log.length or not log and at == 0) then return tail() end
  if not log and not ARGV[9] then return DONE end
  if shortens_unannounced() then return TELL_THE_INDEX end
  log = log or create(KEYS[1], id)
  push(log, 9)
  if ARGV[7] ~= '' then
    call('LSET', log.list, 1, ARGV[7])
    call('LSET', log.list, 2, ARGV[8])
  end
  renew(log)
  return DONE
end

if operation == 'read' then
  if shortens_unannounced() then return TELL_THE_INDEX end
  local found = tail()
  if log and ttl then renew(log) end
  return found
end

-- Further argument: the end of the range.
if operation == 'read_range' then
  return is_known and range(log, at, math.min(ARGV[7], log.length)) or {}
end

-- Further arguments: the new id, the records.
if operation == 'replace' then
  if not is_known or at ~= log.length then return REFUSED end
  if shortens_unannounced() then return TELL_THE_INDEX end
  drop(log)
  log = create(KEYS[1], ARGV[7])
  push(log, 8)
  renew(log)
  return DONE
end

if operation == 'delete' then
  if not log or id ~= '' and id ~= log.id or at and at ~= log.length then return REFUSED end
  drop(log)
  return DONE
end

-- What is left is a fork, to the second key. Further arguments: the new id, and a key that a new stem may take.

-- A script that fails keeps the writes that it has made, so this asks first. Redis can answer from version 7.
local function may_share(key)
  local own, new_own = hidden(KEYS[1]), hidden(KEYS[2])
  for _, command in ipairs({
    { 'TIME' }, { 'GET', KEYS[2] }, { 'SET', KEYS[2], '' }, { 'PEXPIRETIME', KEYS[1] }, { 'RPUSH', new_own, '' },
    { 'RENAME', own, key }, { 'LMOVE', own, key, 'LEFT', 'RIGHT' }, { 'LPUSH', key, '' }, { 'LTRIM', key, 0, 0 },
    { 'PEXPIREAT', key, 0 }, { 'PERSIST', key }, { 'DEL', key }, { 'ZADD', key, 0, '' }, { 'ZREM', key, '' },
    { 'ZSCORE', key, '' }, { 'ZRANGE', key, 0, 0 }, { 'ZRANGEBYSCORE', key, 0, 0 },
  }) do
    local has_answered, is_allowed = pcall(redis.acl_check_cmd, unpack(command))
    if not (has_answered and is_allowed) then return false end
  end
  -- Some servers let a script touch only the keys that it was given.
  return redis.pcall('EXISTS', key) == 0
end

-- LMOVE takes a record neither through Lua nor into the append-only file.
local function move(count, source, target, from_end, to_end)
  for _ = 1, count do call('LMOVE', source, target, from_end, to_end) end
end

-- Copies the log's last stem into the front of the list `key`, and then each stem that is no longer than the list has
-- become, so that a long chain of forks copies each record only a few times. Returns the number of records copied.
local function absorb(key, count)
  local copied = 0
  repeat
    local stem = table.remove(log.stems)
    local records = call('LRANGE', stem.key, 0, stem.count - 1)
    for i = #records, 1, -1 do call('LPUSH', key, records[i]) end
    copied = copied + stem.count
    release(log, stem)
  until not log.stems[1] or log.stems[#log.stems].count > count + copied
  return copied
end

-- Puts the log's own records before the caller's position into a stem, which is `key` if a new one is needed.
local function share(key)
  local wanted, top, is_full = at - log.base, log.stems[#log.stems], #log.stems >= MOST_STEMS
  if top and call('LLEN', top.key) == top.count and (wanted <= FEW or is_full) then
    -- No other log has gone on in the last stem, so this one can. The header waits at `key` meanwhile.
    move(HEADER, log.list, key, 'LEFT', 'RIGHT')
    move(wanted, log.list, top.key, 'LEFT', 'RIGHT')
    move(HEADER, key, log.list, 'RIGHT', 'LEFT')
    top.count = top.count + wanted
    return
  end
  call('RENAME', log.list, key)
  log.list = hidden(log.key)
  call('DEL', log.list)
  move(HEADER, key, log.list, 'LEFT', 'RIGHT')
  local count = log.length - log.base
  if count - wanted <= FEW then
    -- If the stem ends where the fork is, either log can go on in it later.
    for _, record in ipairs(call('LRANGE', key, wanted, -1)) do call('RPUSH', log.list, record) end
    call('LTRIM', key, 0, wanted - 1)
    count = wanted
  end
  if is_full then count = count + absorb(key, count) end
  table.insert(log.stems, { key = key, count = count })
end

if not is_known or call('EXISTS', KEYS[2]) == 1 or not may_share(ARGV[8]) then return REFUSED end
local deadline = call('PEXPIRETIME', log.key)
-- This write comes first because a full Redis refuses it, and would finish a script that began with a deletion.
call('SET', KEYS[2], '')
if at > log.base then
  share(ARGV[8])
  call('SET', log.key, cjson.encode(log.stems))
end

local new, missing = { key = KEYS[2], list = hidden(KEYS[2]), stems = {} }, at
for _, stem in ipairs(log.stems) do
  if missing > 0 then table.insert(new.stems, { key = stem.key, count = math.min(stem.count, missing) }) end
  missing = missing - stem.count
end
call('SET', new.key, cjson.encode(new.stems))
call('DEL', new.list)
create(new.list, ARGV[7])

-- Both hold before either is settled, since the old log may be about to expire.
hold(log, deadline < 0 and NEVER or deadline)
hold(new, ttl and now() + ttl or NEVER)
for _, stem in ipairs(log.stems) do settle(stem) end
return DONE
