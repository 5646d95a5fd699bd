//! Evening out preferred leaders by reordering assignments, which copies no data.

use std::cmp::Reverse;

/// Reorders until no host could pass a leadership, directly or along a chain of hosts, to one that
/// has at least two fewer. Returns the logs that it touched.
///
/// Only `eligible` hosts take part, and only the logs that `may_change`.
pub(crate) fn even_out(
    assignments: &mut [Vec<usize>],
    eligible: &[bool],
    may_change: impl Fn(usize) -> bool,
) -> Vec<usize> {
    let hosts = eligible.len();
    let mut graph =
        Graph { led: vec![0; hosts], passable: vec![vec![Vec::new(); hosts]; hosts], eligible };
    for (log, replicas) in assignments.iter().enumerate() {
        graph.led[replicas[0]] += 1;
        if may_change(log) {
            graph.add(log, replicas);
        }
    }

    let mut touched = Vec::new();
    let mut givers: Vec<_> = (0..hosts).filter(|&host| eligible[host]).collect();
    // A host that finds no chain never will: all that it can reach are about as busy, and stay so.
    while let Some(&giver) = givers.iter().min_by_key(|&&host| Reverse(graph.led[host])) {
        let Some(chain) = graph.chain_from(giver, assignments) else {
            givers.retain(|&host| host != giver);
            continue;
        };
        for (log, to) in chain {
            let replicas = &mut assignments[log];
            graph.led[replicas[0]] -= 1;
            graph.led[to] += 1;
            replicas.sort_by_key(|&host| host != to);
            graph.add(log, replicas);
            touched.push(log);
        }
    }
    touched
}

struct Graph<'a> {
    eligible: &'a [bool],
    led: Vec<usize>,
    /// By leader and follower: the logs that they share. Entries go stale as leaders change.
    passable: Vec<Vec<Vec<usize>>>,
}

impl Graph<'_> {
    fn add(&mut self, log: usize, replicas: &[usize]) {
        for &follower in replicas[1..].iter().filter(|&&host| self.eligible[host]) {
            self.passable[replicas[0]][follower].push(log);
        }
    }

    /// The shortest chain of (log, new leader) that ends at a host with two fewer than `giver`.
    fn chain_from(
        &mut self,
        giver: usize,
        assignments: &[Vec<usize>],
    ) -> Option<Vec<(usize, usize)>> {
        let mut reached_by = vec![None; self.led.len()];
        let mut frontier = vec![giver];
        loop {
            for from in std::mem::take(&mut frontier) {
                for (to, logs) in self.passable[from].iter_mut().enumerate() {
                    while logs.pop_if(|log| assignments[*log][0] != from).is_some() {}
                    if to != giver && reached_by[to].is_none() && !logs.is_empty() {
                        reached_by[to] = logs.last().copied();
                        frontier.push(to);
                    }
                }
            }
            let taker = *frontier.iter().min_by_key(|&&host| self.led[host])?;
            if self.led[taker] + 1 < self.led[giver] {
                let link = |host: usize| Some((reached_by[host]?, host));
                let links =
                    std::iter::successors(link(taker), |&(log, _)| link(assignments[log][0]));
                return Some(links.collect());
            }
        }
    }
}
