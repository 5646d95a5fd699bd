//! Elections that an administrator asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use guichet_cluster::Placement;
use guichet_model::{ErrorCode, LogId, Refusal};

use super::View;
use crate::Broker;

impl Broker {
    /// Hands each log to its first replica. Returns why, for each log where that did not happen.
    pub async fn elect_preferred(
        &self,
        logs: &[LogId],
        patience: Duration,
    ) -> BTreeMap<LogId, Refusal> {
        let view = self.view(&self.metadata(), logs.iter().copied());
        let mut refusals = BTreeMap::new();
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for placement in logs.iter().filter_map(|&log| view.metadata.log(log)) {
            let (log, preferred) = (placement.log, placement.voters[0].broker());
            let refusal = match view.leader(log) {
                _ if is_led_by_preferred(&view, placement) => ErrorCode::ElectionNotNeeded
                    .because(format!("broker {preferred} leads already")),
                Some(leader) if view.in_sync(placement).contains(&preferred) => {
                    by_leader.entry(leader.broker).or_default().push(log);
                    continue;
                }
                _ => ErrorCode::PreferredLeaderNotAvailable
                    .because(format!("broker {preferred} is down or not in sync")),
            };
            refusals.insert(log, refusal);
        }

        let asked = by_leader.values().flatten().copied().collect();
        let asking =
            by_leader.into_iter().map(|(leader, logs)| self.ask_to_hand_over(leader, logs));
        join_all(asking).await;
        let late = self.until_each(asked, patience, is_led_by_preferred).await;
        let cause = "the handover has not finished; it waits for the records that workers hold";
        refusals
            .extend(late.into_iter().map(|log| (log, ErrorCode::RequestTimedOut.because(cause))));
        refusals
    }
}

fn is_led_by_preferred(view: &View, placement: &Placement) -> bool {
    view.leader(placement.log).map(|leader| leader.broker) == placement.brokers().next()
}
