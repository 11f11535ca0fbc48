let objects = [];
for n in 0..size {
    objects.push(#{ apiVersion: "v1", kind: "Secret", metadata: #{ name: `s${n}`, labels: #{ app: "a" } }, stringData: #{ key: `value-${n}` } });
}
kubectl_apply(#{}, objects, #{ inventory: "job" });
write_file("done", `${kubectl_list(#{}, "Secret", #{ selector: "app=a" }).len()}`);
