-- The part of the binding that has to be Lua, because a Rust function cannot be suspended in mid-call.
local host = ...
local error, getmetatable, next, select, type, tostring = error, getmetatable, next, select, type, tostring
local rawget, setmetatable, xpcall, concat = rawget, setmetatable, xpcall, table.concat
local invoke, capture, is_catchable = host.invoke, host.capture, host.is_catchable

for _, name in ipairs(host.names) do
  _G[name] = function(...) return invoke(name, ...) end
end

-- The handler cannot tell a script's own `error` from one of Lua's, so these leave a note.
local thrown
function _G.error(value)
  thrown = value
  error(value, 0)
end

function _G.assert(...)
  if ... then return ... end
  local _, value = ...
  _G.error(value or "assertion failed!")
end

local function handler(value)
  local is_from_script = value == thrown
  thrown = nil
  return capture(value, is_from_script)
end

local function keeping_tables(value)
  if type(value) == "table" then return value end
  return handler(value)
end

local function settle(on_error, succeeded, ...)
  if succeeded then return true, ... end
  if not is_catchable((...)) then error((...), 0) end
  if on_error then return false, on_error((...)) end
  return false, ...
end

function _G.pcall(work, ...) return settle(nil, xpcall(work, keeping_tables, ...)) end
function _G.xpcall(work, on_error, ...) return settle(on_error, xpcall(work, keeping_tables, ...)) end

function _G.print(...)
  local parts = {}
  for index = 1, select("#", ...) do
    local value = select(index, ...)
    local meta = getmetatable(value)
    local is_plain = type(value) == "table" and not (type(meta) == "table" and rawget(meta, "__tostring"))
    parts[index] = is_plain and host.show(value) or tostring(value)
  end
  host.print(concat(parts, "\t"))
end

-- Nothing can interrupt a finaliser.
function _G.setmetatable(object, meta)
  if type(meta) == "table" and rawget(meta, "__gc") ~= nil then error("__gc is not available", 2) end
  return setmetatable(object, meta)
end

-- In a plan, a placeholder is text, and any other use of it defers the work.
if host.planning then
  local need, meta, methods = host.need, getmetatable(""), string
  function meta.__index(text, key)
    local method = methods[key]
    if method == nil then need(text) end
    return method
  end
  for _, event in ipairs({ "add", "sub", "mul", "div", "mod", "pow", "unm", "idiv", "lt", "le", "pairs", "newindex" }) do
    local usual = meta["__" .. event]
    meta["__" .. event] = function(left, right)
      need(left)
      need(right)
      if usual then return usual(left, right) end
      error("attempt to use a string as a number or a table", 2)
    end
  end
  local function guard(library, name)
    local usual = library[name]
    library[name] = function(first, ...)
      need(first)
      return usual(first, ...)
    end
  end
  for _, name in ipairs({ "concat", "insert", "move", "remove", "sort", "unpack" }) do guard(table, name) end
  for _, name in ipairs({ "abs", "ceil", "floor", "max", "min", "tointeger" }) do guard(math, name) end
  guard(_G, "next")
  guard(_G, "tonumber")
end

local loaded = {}

local function import(importer, path)
  local id, chunk_or_exports, functions = host.open(importer, path, loaded)
  if loaded[id] == nil then
    if functions then
      for _, name in next, functions do
        chunk_or_exports[name] = function(...) return host.call_rhai(id, name, ...) end
      end
      loaded[id] = chunk_or_exports
    else
      local result = chunk_or_exports()
      loaded[id] = result == nil or result
    end
  end
  return loaded[id]
end

return {
  protect = function(work, ...) return xpcall(work, handler, ...) end,
  -- Gives a chunk the `require` that knows which file is asking.
  link = function(chunk, name)
    return function() return chunk(function(path) return import(name, path) end) end
  end,
}
