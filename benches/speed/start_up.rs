//! The commands that people wait for while they edit.

use crate::measure::{Race, measure};
use crate::script::with_programs;
use crate::support::Operator;
use crate::table::Table;

const ROUNDS: usize = 21;

/// The REPL is timed from its start to its end, on no input.
pub async fn race_kubectl(table: &mut Table) {
    let (me, mut race) = (with_programs(Operator::new()), Race::default());
    for _ in 0..ROUNDS {
        for arguments in
            ["check hetzner_k3s.rhai", "check hetzner_talos.rhai", "check harvester_rke2.rhai", "repl"]
        {
            race.ours(arguments, &measure(me.command(arguments)).await);
        }
        let mut kubectl = me.program("kubectl");
        kubectl.args(["version", "--client"]);
        race.theirs("kubectl version --client", &measure(kubectl).await);
    }
    race.report(table, 2.0);
}
