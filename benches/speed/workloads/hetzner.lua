local numbers = {}
for n = 1, size do numbers[n] = n end
local wall = create_firewall { name = "web", rules = { { port = 443, source_ips = { "0.0.0.0/0" } } } }
parallel(numbers, function(n)
  create_server { name = "s" .. n, server_type = "cx23", image = "ubuntu-24.04", location = "fsn1", firewalls = { wall } }
end)
write_file("done", tostring(#list_servers()))
