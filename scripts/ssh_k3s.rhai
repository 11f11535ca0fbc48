// A k3s cluster on machines that you already have. Edit the parameters and run it again to change it.

import "lib/cluster/params" as common;
import "lib/hosts" as hosts;
import "lib/k3s" as k3s;

fn params() { [common::name()] + k3s::params() + hosts::params() + common::common() }

fn run(p) { hosts::run(p, k3s::spec(p)); }

// Uninstalls k3s from every host.
fn destroy(p) { hosts::uninstall(p, k3s::spec(p)); }

// Saves etcd and its token to `backup_file`.
fn backup(p) { hosts::backup(p, k3s::spec(p)); }

// Replaces the cluster's data with that of `backup_file`.
fn restore(p) { hosts::restore(p, k3s::spec(p)); }

// Goes on from the one server that survives, after the others and the quorum were lost.
fn recover(p) { hosts::recover(p, k3s::spec(p)); }

fn status(p) { hosts::status(p, k3s::spec(p)) }

fn hosts(p) { hosts::reachable(p) }

fn api(p) { hosts::api(p, k3s::spec(p)) }
