local params = { name = "rack", servers = { { host = "root@192.0.2.11", name = "server-1" } } }

function test_k3s_is_installed_and_uninstalled_only_with_consent()
  run_script("ssh_k3s.rhai", { params = params })
  assert_contains(sim_world().clusters[1].nodes, { name = "server-1", ready = true })

  local unasked = run_script("ssh_k3s.rhai", { params = params, action = "destroy", yes = false, check = false })
  assert_eq(unasked.error.kind, "refused")
  assert_true(sim_file("192.0.2.11", "/usr/local/bin/k3s") ~= nil, "k3s is still there")

  run_script("ssh_k3s.rhai", { params = params, action = "destroy" })
  assert_eq(sim_file("192.0.2.11", "/usr/local/bin/k3s"), nil)
end
