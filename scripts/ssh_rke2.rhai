// An RKE2 cluster on machines that you already have. Edit the parameters and run it again to change it.

import "lib/cluster/params" as common;
import "lib/hosts" as hosts;
import "lib/rke2" as rke2;

fn params() { [common::name()] + rke2::params() + hosts::params() + common::common() }

fn run(p) { hosts::run(p, rke2::spec(p)); }

// Uninstalls RKE2 from every host.
fn destroy(p) { hosts::uninstall(p, rke2::spec(p)); }

// Saves etcd and its token to `backup_file`.
fn backup(p) { hosts::backup(p, rke2::spec(p)); }

// Replaces the cluster's data with that of `backup_file`.
fn restore(p) { hosts::restore(p, rke2::spec(p)); }

// Goes on from the one server that survives, after the others and the quorum were lost.
fn recover(p) { hosts::recover(p, rke2::spec(p)); }

fn status(p) { hosts::status(p, rke2::spec(p)) }

fn hosts(p) { hosts::reachable(p) }

fn api(p) { hosts::api(p, rke2::spec(p)) }
