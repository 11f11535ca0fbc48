local objects = {}
for n = 1, size do
  objects[n] = { apiVersion = "v1", kind = "Secret", metadata = { name = "s" .. n, labels = { app = "a" } }, stringData = { key = "value-" .. n } }
end
kubectl_apply({}, objects, { inventory = "job" })
write_file("done", tostring(#kubectl_list({}, "Secret", { selector = "app=a" })))
