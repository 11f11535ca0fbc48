//! What Rhai's parallel tasks see of the variables around them.

use crate::support::{Project, assert_says};

/// Around `body`, `d` holds a list and a map of this many nodes.
fn with_nodes(count: usize, body: &str) -> Project {
    Project::rhai(&format!(
        r#"
        fn renamed(d) {{ d.by_name.n1.name = "x"; d.list[-1].ports.push(5); d.extra = 1; d }}
        let d = #{{ tag: "t", small: #{{ ports: [1] }}, list: [], by_name: #{{}} }};
        for n in 0..{count} {{
            let node = #{{ name: `n${{n}}`, n: n, ports: [n, 22] }};
            d.list.push(node);
            d.by_name[node.name] = node;
        }}
        let list = d.list;
        let by_name = d.by_name;
        {body}"#
    ))
}

#[test]
fn a_task_reads_large_data_as_the_script_around_it_does() {
    let expressions = [
        "[d.tag, d.list[3].name, d.list[-1].n, d.by_name.n4.ports[0], d[\"by_name\"][\"n2\"], d.small.ports.len()]",
        "[type_of(d), type_of(d.list), d.len(), d.list.len(), d.list.len, d.list.is_empty(), d.by_name.keys().len()]",
        "[\"n1\" in by_name, \"x\" in by_name, by_name.get(\"n1\"), d.get(\"x\"), list[0] in list, list.get(1)]",
        "[list.filter(|x| x.n < 2), d.list.map(|x| x.n).reduce(|a, b| a + b, 0), list.index_of(|x| x.n == 3)]",
        "[list == d.list, list != [], [] == list, by_name == d.by_name, d == (), [list] == [d.list]]",
        "[(list + list).len(), ([1] + list).len(), (#{ z: 1 } + by_name).len(), by_name.values()[0]]",
        "{ let all = [1]; all += list; all.append(list); all.push(list); all.len() }",
        "{ let sum = 0; for (node, i) in d.list { sum += node.n + i; } sum }",
        "{ let own = list; own.push(1); own.remove(0); own[0] = 9; [own.len(), own[0], list.len(), list[1].n] }",
        "{ let own = d; own.list.push(1); own.by_name.remove(\"n0\"); own.tag = 5; own.small.ports += 2; own }",
        "[renamed(d), d]",
        "{ let m = #{ d: d, f: |i| list.some(|x| x.n == i) }; parallel([1, 900], |i| [m.f.call(i), m.f(i), m.d.tag]) }",
        "[`${d}`, \"\" + list, list.to_string(), `${[by_name]}`]",
        "parallel(d.list, |node| by_name[node.name].n, #{ limit: 4 })",
    ];
    for expression in expressions {
        let body = format!("let f = |item| json({expression}); print(f.call(0) == parallel([0], f)[0])");
        for count in [5, 100] {
            assert_eq!(with_nodes(count, &body).output(), "true", "{expression}");
        }
    }
}

#[test]
fn a_write_to_a_capture_says_to_return_the_value() {
    let writes = [
        "list = 1",
        "list.push(1)",
        "list[0] = 1",
        "d.tag = 1",
        "d.fresh = 1",
        "d.list.push(1)",
        "d.by_name.n1.n += 1",
        "d.small.ports.push(2)",
    ];
    for count in [2, 100] {
        for write in writes {
            let error = with_nodes(count, &format!("parallel([0], |n| {{ {write}; }})")).error();
            assert_says(&error, "return the value");
        }
    }
}

#[test]
fn a_missing_part_of_large_data_is_an_error() {
    assert_says(&with_nodes(100, "parallel([0], |n| d.lisst)").error(), "no key `lisst`");
    assert_says(&with_nodes(100, "parallel([0], |n| list[100])").error(), "out of bounds");
}

#[test]
#[cfg(target_os = "linux")]
fn five_hundred_tasks_share_one_copy_of_five_hundred_nodes() {
    // A copy for each task would take more than 1 GiB.
    let body = r#"
        for n in 0..500 { d.list[n].wide = []; d.list[n].wide.pad(300, n); }
        fn work(d, n) { meet(500); d.list[n].wide[0] }
        print(parallel(0..500, |n| work(d, n))[499])"#;
    assert_eq!(with_nodes(500, body).output(), "499");
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() < 1 << 20, "{peak}");
}

#[test]
fn a_closure_captures_a_variable_that_is_named_like_a_function() {
    let project = Project::rhai(
        "fn nodes() { [1] } fn count() { let nodes = nodes(); parallel([0], |n| nodes.len()) } print(count())",
    );
    assert_eq!(project.output(), "[1]");
}
