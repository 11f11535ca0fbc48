//! Membership and quorum.

use serde::{Deserialize, Serialize};

use super::k3s::Version;
use crate::machine::MachineId;

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    /// The node's name and a random suffix.
    pub name: String,
    pub node: String,
    pub machine: MachineId,
    pub peer_address: String,
    /// The address and port at which agents reach its API.
    pub endpoint: String,
    /// What it last ran.
    pub version: Version,
    pub voter: bool,
    pub running: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Etcd {
    pub members: Vec<Member>,
    /// SQLite counts as one member that nothing can join.
    pub is_sqlite: bool,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    LastVoter,
    WouldLoseQuorum,
}

impl Etcd {
    pub fn of_node(&self, node: &str) -> Option<&Member> {
        self.members.iter().find(|it| it.node == node)
    }

    pub fn running(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|it| it.running)
    }

    pub fn voters_down(&self) -> usize {
        self.members.iter().filter(|it| it.voter && !it.running).count()
    }

    fn voters(&self) -> usize {
        self.members.iter().filter(|it| it.voter).count()
    }

    pub fn has_quorum(&self) -> bool {
        self.voters_down() * 2 < self.voters()
    }

    /// Whether the API on `machine` can answer.
    pub fn serves(&self, machine: MachineId) -> bool {
        self.has_quorum() && self.running().any(|it| it.machine == machine && it.voter)
    }

    /// Why etcd would not take another member now.
    pub fn refuses_learner(&self) -> Option<&'static str> {
        if self.members.iter().any(|it| !it.voter) {
            return Some("etcdserver: too many learner members in cluster");
        }
        (self.voters_down() > 0).then_some("etcdserver: unhealthy cluster")
    }

    /// Removes the member of this name, if there is one, and gives it.
    pub fn remove(&mut self, name: &str) -> Result<Option<Member>, Refusal> {
        let Some(index) = self.members.iter().position(|it| it.name == name) else { return Ok(None) };
        let member = &self.members[index];
        if member.voter && self.voters() == 1 {
            return Err(Refusal::LastVoter);
        }
        if member.voter && member.running && self.voters_down() * 2 >= self.voters() - 1 {
            return Err(Refusal::WouldLoseQuorum);
        }
        Ok(Some(self.members.remove(index)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Voters named `0`, `1`..., running or not.
    fn etcd(running: &[bool]) -> Etcd {
        let member = |(index, running): (usize, &bool)| Member {
            name: index.to_string(),
            node: index.to_string(),
            machine: index as u64,
            peer_address: String::new(),
            endpoint: String::new(),
            version: Version::parse("v1.36.4+k3s1").unwrap(),
            voter: true,
            running: *running,
        };
        Etcd { members: running.iter().enumerate().map(member).collect(), is_sqlite: false }
    }

    #[test]
    fn quorum_is_more_than_half() {
        assert!(etcd(&[true]).has_quorum() && etcd(&[true, true, false]).has_quorum());
        assert!(!etcd(&[true, false]).has_quorum() && !etcd(&[true, false, false]).has_quorum());
    }

    #[test]
    fn a_removal_must_leave_a_working_cluster() {
        let refusal = |running: &[bool], name| etcd(running).remove(name).err();
        assert_eq!(refusal(&[true], "0"), Some(Refusal::LastVoter));
        assert_eq!(refusal(&[true, true, false], "0"), Some(Refusal::WouldLoseQuorum));
        assert_eq!(refusal(&[true, true, false], "2"), None);
        assert_eq!(refusal(&[true, true], "1"), None);
    }
}
