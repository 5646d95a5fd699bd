use std::collections::BTreeMap;

use guichet_model::BrokerId;

/// A broker, as far as placement is concerned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub id: BrokerId,
    /// Brokers without a rack count as sharing one.
    pub rack: Option<String>,
    /// It is to be emptied, and gets nothing new.
    pub draining: bool,
    pub live: bool,
}

/// The hosts and their racks numbered from zero, so that tallies are plain vectors.
pub(crate) struct Hosts<'a> {
    pub all: &'a [Host],
    pub rack: Vec<usize>,
    positions: BTreeMap<BrokerId, usize>,
}

impl<'a> Hosts<'a> {
    pub fn new(all: &'a [Host]) -> Self {
        let first_in_rack = |host: &Host| all.iter().take_while(|h| h.rack != host.rack).count();
        Self {
            all,
            rack: all.iter().map(first_in_rack).collect(),
            positions: all.iter().enumerate().map(|(position, host)| (host.id, position)).collect(),
        }
    }

    pub fn position(&self, broker: BrokerId) -> Option<usize> {
        self.positions.get(&broker).copied()
    }

    pub fn staying(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.all.len()).filter(|&host| !self.all[host].draining)
    }

    /// How many of `replicas` are in the rack of `host`.
    pub fn in_rack_of(&self, host: usize, replicas: &[usize]) -> usize {
        replicas.iter().filter(|&&replica| self.rack[replica] == self.rack[host]).count()
    }

    pub fn ids(&self, replicas: &[usize]) -> Vec<BrokerId> {
        replicas.iter().map(|&host| self.all[host].id).collect()
    }
}

/// Breaks ties differently for each log. Otherwise the same brokers would always share their logs,
/// and all the work of one that fails would fall on the same two others.
pub(crate) fn shuffled(log: usize, host: usize) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = ((log as u64) << 16 | host as u64).wrapping_mul(GOLDEN_RATIO);
    (mixed ^ mixed >> 29).wrapping_mul(GOLDEN_RATIO)
}
