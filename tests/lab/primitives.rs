//! What the flows leave untried: the primitives' other paths, against real systemd, sudo and cloud-init.

use crate::rig;
use crate::ssh_k3s::SUDO_WITH_PASSWORD;

#[test]
#[ignore = "needs root and the lab"]
fn files_and_units_are_managed_through_sudo_with_a_password() {
    rig::run(async |lab| {
        let node = lab.host("h", 100, SUDO_WITH_PASSWORD).await;
        let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20).collect();
        lab.write("blob", &bytes);
        lab.write("units.rhai", std::fs::read(rig::source("scripts/units.rhai")).unwrap());
        lab.khost("run units.rhai --yes").await.ok();
        assert!(std::fs::read(lab.path("fetched")).unwrap() == bytes);
        assert_eq!(node.run("stat -c '%a %U' /srv/data/blob /srv/data/note"), "640 root\n600 careful");
        assert_eq!(node.run("cat /srv/data/starts"), "first\nsecond");
    });
}

#[test]
#[ignore = "needs root and the lab"]
fn user_data_takes_effect_and_its_failures_are_reported() {
    rig::run(async |lab| {
        lab.write("user_data.rhai", std::fs::read(rig::source("scripts/user_data.rhai")).unwrap());
        lab.khost("run user_data.rhai --yes")
            .await
            .ok()
            .says(&["cloud-init finished on misspelt with warnings"]);
        assert!(
            lab.node("large").run("wc -c </var/lib/cloud/seed/nocloud/user-data").parse::<u32>().unwrap()
                < 4000
        );
        for name in ["config", "script", "large"] {
            assert_eq!(lab.node(name).run("head -c 8 /root/proof"), "it's $me");
        }
    });
}
