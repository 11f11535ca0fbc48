local numbers = {}
for n = 1, size do numbers[n] = n end
local right = 0
parallel(numbers, function(n)
  local text = generate_secret("s" .. n) .. " " .. http_get("https://example.com/" .. n).status
  write_file("out/" .. n, text)
  if read_file("out/" .. n) == text then right = right + 1 end
end)
write_file("done", tostring(right))
