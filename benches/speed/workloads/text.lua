local hosts, right = {}, 0
for n = 1, size do hosts["h" .. n] = { ip = cidr_host("10.0.0.0/8", n), id = sha256(tostring(n)), note = to_base64("no: " .. n) } end
local copy = merge(from_yaml(to_yaml(hosts)), from_json(to_json(hosts)))
local lines = render_template("{% for name, host in hosts | items %}{{ host.ip }} {{ name }};{% endfor %}", { hosts = copy })
for line in lines:gmatch("[^;]+") do
  if matches(line, "^10[.0-9]+ h") then right = right + 1 end
end
write_file("done", tostring(right))
