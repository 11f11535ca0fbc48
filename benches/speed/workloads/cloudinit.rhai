let right = 0;
for n in 0..size {
    let text = render_cloudinit(#{ packages: [`p${n}`, "curl"], runcmd: [["echo", `it's ${n}`]] });
    if from_yaml(text).packages[0] == `p${n}` { right += 1; }
}
write_file("done", `${right}`);
