local right = 0
for n = 1, size do
  local text = render_cloudinit { packages = { "p" .. n, "curl" }, runcmd = { { "echo", "it's " .. n } } }
  if from_yaml(text).packages[1] == "p" .. n then right = right + 1 end
end
write_file("done", tostring(right))
