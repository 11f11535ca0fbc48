// The releases of Talos and Kubernetes that a cluster gets, and whether they go together.

const RELEASE = `^v?(1\.(\d{1,3})\.\d{1,3}(-[a-z]+\.\d+)?)$`;
const OLDEST_TALOS = 7;
const NEWEST_CONTRACT = 13;
const NEWEST_KNOWN_TALOS = 14;

// The minor number of a release, or () when the text is not one.
fn minor(text) {
    let parts = matches(text, global::RELEASE);
    if parts != () { parse_int(parts[2]) }
}

private fn bare(text) { matches(text, global::RELEASE)?.get(1) ?? text }

// `recorded` holds what a live cluster was made with. Its contract stays, so that its patches keep their meaning.
fn choose(p, recorded) {
    let talos = max(minor(p.talos_version) ?? global::NEWEST_CONTRACT, global::OLDEST_TALOS);
    #{
        talos: `v${bare(p.talos_version)}`,
        kubernetes: bare(p.kubernetes_version ?? recorded.get("kubernetes-version") ?? if talos < 13 { "1.30.3" } else { "1.34.3" }),
        contract: parse_int(recorded.get("talos-contract") ?? `${min(talos, global::NEWEST_CONTRACT)}`),
    }
}

fn problems(versions) {
    let talos = minor(versions.talos);
    let kubernetes = minor(versions.kubernetes);
    let problems = [];
    if kubernetes == () { problems.push(`kubernetes_version: "${versions.kubernetes}" is not a release such as 1.34.3`); }
    if talos == () || talos < global::OLDEST_TALOS {
        problems.push(`talos_version: "${versions.talos}" is not a release such as v1.12.6, from v1.${global::OLDEST_TALOS}.0 on`);
    } else if talos < versions.contract {
        problems.push(`talos_version: the cluster was made with Talos 1.${versions.contract}, and cannot go back to ${versions.talos}`);
    } else if talos > global::NEWEST_KNOWN_TALOS {
        warn(`Talos ${versions.talos} is newer than any that khost knows, so the release of Kubernetes is not checked against it`);
    } else if kubernetes != () && (kubernetes < talos + 18 || kubernetes > talos + 23) {
        problems.push(`kubernetes_version: Talos 1.${talos} runs Kubernetes 1.${talos + 18} to 1.${talos + 23}, and not ${versions.kubernetes}`);
    }
    problems
}
