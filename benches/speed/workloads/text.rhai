let hosts = #{};
for n in 0..size { hosts[`h${n}`] = #{ ip: cidr_host("10.0.0.0/8", n + 1), id: sha256(`${n}`), note: to_base64(`no: ${n}`) }; }
let copy = merge(from_yaml(to_yaml(hosts)), from_json(to_json(hosts)));
let lines = render_template("{% for name, host in hosts | items %}{{ host.ip }} {{ name }};{% endfor %}", #{ hosts: copy });
write_file("done", `${lines.split(";").filter(|line| matches(line, "^10[.0-9]+ h") != ()).len()}`);
