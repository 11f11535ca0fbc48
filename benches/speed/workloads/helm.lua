local numbers = {}
for n = 1, size do numbers[n] = n end
local changed = 0
parallel(numbers, function(n)
  if helm_release({}, "r" .. n, { chart = "app", repo = "https://example.com", version = "1.0.0" }).changed then changed = changed + 1 end
end)
write_file("done", tostring(changed))
