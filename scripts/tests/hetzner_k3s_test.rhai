fn cluster(workers) {
    #{ name: "demo", pools: #{ web: #{ count: workers } } }
}

fn test_a_plan_lists_the_servers_and_writes_nothing() {
    let plan = plan_script("hetzner_k3s.rhai", #{ params: cluster(2) });
    assert_eq(plan.changes.filter(|change| change.kind == "server").len(), 3);
    assert_eq(plan.writes, 0);
}

fn test_a_stopped_run_is_finished_by_the_next_and_then_left_alone() {
    inject_fault("hold-after,service=hetzner,method=POST,target=/servers");
    let stopped = run_script("hetzner_k3s.rhai", #{ params: cluster(1), check: false });
    assert_eq(stopped.error.kind, "cancelled");

    run_script("hetzner_k3s.rhai", #{ params: cluster(1) });
    assert_eq(sim_world().clusters[0].nodes.map(|node| node.ready), [true, true]);
    assert_eq(run_script("hetzner_k3s.rhai", #{ params: cluster(1) }).writes, 0);
}

fn test_a_mistyped_server_type_costs_nothing() {
    let params = #{ control_plane: #{ server_type: "cx32x" } };
    let run = run_script("hetzner_k3s.rhai", #{ params: params, check: false });
    assert_contains(run.error.message, "control_plane");
    assert_eq(run.writes, 0);
}
