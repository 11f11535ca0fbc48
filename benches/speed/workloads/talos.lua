local numbers = {}
for n = 1, size do numbers[n] = n end
local secrets, right = talos_secrets(), 0
parallel(numbers, function(n)
  local config = talos_machine_config {
    secrets = secrets, type = "worker", cluster_name = "c", endpoint = "https://10.0.1.100:6443", contract = "1.12",
    kubernetes_version = "1.34.3", patches = { { machine = { nodeLabels = { rack = "rack-" .. n } } } },
  }
  if config:find("rack-" .. n, 1, true) then right = right + 1 end
end)
write_file("done", tostring(right))
