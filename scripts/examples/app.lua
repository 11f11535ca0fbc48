-- A k3s cluster with an app on it: khost run examples/app.lua --sim

local k3s = require("hetzner_k3s")

function params() return k3s.params() end

function run(p)
  k3s.run(p)
  if deployment().planning and not has_state_file("kubeconfig") then
    return deferred("deploy the app, once there is a cluster")
  end

  local cluster = k3s.api(p)
  local labels = { app = "hello" }
  kubectl_apply(cluster, {
    apiVersion = "apps/v1",
    kind = "Deployment",
    metadata = { name = "hello", namespace = "default" },
    spec = {
      replicas = 2,
      selector = { matchLabels = labels },
      template = { metadata = { labels = labels }, spec = { containers = { { name = "web", image = "nginx:1.27" } } } },
    },
  })
  kubectl_wait(cluster, "Deployment", { name = "hello", namespace = "default", rolled_out = true })
end

-- These make `khost status`, `khost ssh` and the REPL work as they do for the bundled flow.
function status(p) return k3s.status(p) end
function hosts(p) return k3s.hosts(p) end
function api(p) return k3s.api(p) end
