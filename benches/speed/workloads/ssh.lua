local numbers = {}
for n = 1, size do numbers[n] = n end
local right = 0
parallel(numbers, function(n)
  local host = "root@" .. cidr_host("10.1.0.0/16", n)
  ssh_facts(host)
  ssh_write_file(host, "/etc/motd", "host " .. n)
  if ssh_exec(host, { "cat", "/etc/motd" }).stdout == "host " .. n then right = right + 1 end
end)
write_file("done", tostring(right))
