//! Server-side apply on a real kube-apiserver.

use crate::control_plane::ControlPlane;
use crate::line::Line;
use crate::measure::{Race, measure};
use crate::script::{Interface, Script, direct_operator, shell};
use crate::support::Outcome;
use crate::table::Table;

const OBJECTS: usize = 500;

const APPLY: Script = Script {
    rhai: r#"print(kubectl_apply("far.yaml", read_file("objects.yaml")).objects.len());"#,
    lua: r#"print(#kubectl_apply("far.yaml", read_file("objects.yaml")).objects)"#,
};

fn config_maps(namespace: &str) -> String {
    let object = |n| {
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c{n}\n  namespace: {namespace}\ndata:\n  key: v{n:099}\n"
        )
    };
    (0..OBJECTS).map(object).collect()
}

pub async fn race_kubectl(table: &mut Table, line: Line) {
    let (plane, me) = (ControlPlane::start().await, direct_operator());
    let near = plane.url.trim_start_matches("https://");
    let far = line.to(near.parse().unwrap()).await.to_string();
    me.write("near.yaml", plane.kubeconfig(&plane.token));
    me.write("far.yaml", me.read("near.yaml").replace(near, &far));
    let kubectl = async |arguments: &str| {
        let mut command = shell(&me, &format!("kubectl --kubeconfig near.yaml {arguments}"));
        Outcome::from(command.output().await.unwrap()).ok().stdout
    };

    let (mut first, mut again) = (Race::default(), Race::default());
    let ways = Interface::ALL.map(Some).into_iter().chain([None]).cycle();
    for (turn, way) in ways.take(4 * line.pick(5, 3)).enumerate() {
        let namespace = format!("turn-{turn}");
        kubectl(&format!("create namespace {namespace}")).await;
        me.write("objects.yaml", config_maps(&namespace));
        for (race, when) in [(&mut first, "first"), (&mut again, "repeated")] {
            if let Some(interface) = way {
                let run = measure(APPLY.command(&me, interface, 0)).await;
                assert_eq!(run.stdout.trim(), OBJECTS.to_string());
                race.ours(format!("{interface}, {when}"), &run);
            } else {
                let apply = "exec kubectl --kubeconfig far.yaml apply --server-side -f objects.yaml";
                let run = measure(shell(&me, apply)).await;
                assert_eq!(run.stdout.matches("serverside-applied").count(), OBJECTS);
                race.theirs(&format!("kubectl, {when}"), &run);
            }
            let found = kubectl(&format!("get configmaps --namespace {namespace} --output name")).await;
            assert_eq!(found.lines().count(), OBJECTS);
        }
    }
    first.report(table, line.pick(3.0, 10.0));
    again.report(table, line.pick(3.0, 10.0));
}
