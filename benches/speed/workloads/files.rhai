let right = parallel(0..size, |n| {
    let text = `${generate_secret(`s${n}`)} ${http_get(`https://example.com/${n}`).status}`;
    write_file(`out/${n}`, text);
    read_file(`out/${n}`) == text
});
write_file("done", `${right.filter(|ok| ok).len()}`);
