let releases = parallel(0..size, |n| helm_release(#{}, `r${n}`, #{ chart: "app", repo: "https://example.com", version: "1.0.0" }));
write_file("done", `${releases.filter(|release| release.changed).len()}`);
