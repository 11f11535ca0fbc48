//! Debian's package tools. Every package is taken to exist.

use super::super::fs::ROOT;
use super::super::shell::Shell;
use super::super::systemd;
use super::{Call, Options, Ran, Stop, fail};
use crate::Delay;

pub fn dpkg_query(call: &mut Call, options: &Options) -> Ran<()> {
    let format =
        options.value("f").unwrap_or(r"${Package}\t${Version}\n").replace(r"\n", "\n").replace(r"\t", "\t");
    for name in &options.operands {
        let fields = [
            ("${Package}", *name),
            ("${binary:Package}", name),
            ("${Version}", "1.0"),
            ("${Status}", "install ok installed"),
            ("${db:Status-Status}", "installed"),
        ];
        if call.system.machine().packages.contains(*name) {
            call.print(
                fields.iter().fold(format.clone(), |text, (field, value)| text.replace(field, value)),
            )?;
        } else {
            call.stderr += &format!("dpkg-query: no packages found matching {name}\n");
            call.status = 1;
        }
    }
    Ok(())
}

pub async fn apt_get(shell: &Shell<'_>, args: &[String]) -> Ran {
    let options = Options::parse("y|yes|assume-yes q|quiet o= no-install-recommends", args)?;
    let (["update", names @ ..] | ["install", names @ ..]) = options.operands.as_slice() else {
        return Err(Stop::NotModelled);
    };
    if shell.actor.user != ROOT {
        return fail(
            100,
            "E: Unable to acquire the dpkg frontend lock (/var/lib/dpkg/lock-frontend), are you root?",
        );
    }
    let names = || names.iter().filter_map(|name| name.split('=').next());
    let state = shell.system(|system| {
        let machine = system.machine();
        (machine.is_online(), names().all(|name| machine.packages.contains(name)))
    });
    match state.await? {
        (_, true) if options.operands[0] == "install" => return Ok(0),
        (false, _) => return fail(100, "E: Failed to fetch: Network is unreachable"),
        (true, true) => shell.context.admit_write().await?,
        (true, false) => {
            shell.context.admit_write().await?;
            shell.pause(Delay::Packages).await?;
            shell.system(|system| systemd::install_packages(system.world, system.id, names())).await?;
        }
    }
    Ok(0)
}
