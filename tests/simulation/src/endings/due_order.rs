//! A worker comes late to scheduled jobs, and gets those of each tenant in the order of their times.

use std::collections::BTreeMap;

use super::PATIENCE_MS;
use super::member::Member;
use super::sender::{Job, Sender};
use crate::clients::Partition;
use crate::workers::ACCEPT;
use crate::world::now_ms;
use crate::{administrator, random};

const QUEUES: &[Partition] = &[Partition { topic: "overdue", index: 0 }];
const JOBS: usize = 16;
/// Long enough for the leader to see each job before it is due.
const DELAYS_MS: std::ops::Range<u64> = 1_000..1_500;

pub async fn run() {
    let queue = QUEUES[0];
    administrator::declare_topic(queue.topic, 1, &[]).await;
    administrator::declare_group(queue.topic, queue.topic, &[]).await;
    queue.until_led_by(administrator::pin(queue).await.brokers[0]).await;
    let (mut sender, mut member) = (Sender::new(queue).await, Member::new(queue.topic, QUEUES));
    let job = |at| Job {
        tenant: (at % 2 == 0).then_some(1),
        deliver_at_ms: Some(now_ms() + random::within(DELAYS_MS) as i64),
        ..Job::default()
    };
    let jobs = Vec::from_iter((0..JOBS).map(job));
    sender.send(&jobs).await;
    random::pause(DELAYS_MS.end..DELAYS_MS.end + 100).await;

    let (mut left, mut accepts) = (BTreeMap::from_iter(jobs.iter().enumerate()), Vec::new());
    let deadline_ms = now_ms() + PATIENCE_MS;
    while !left.is_empty() {
        assert!(now_ms() < deadline_ms, "undelivered: {left:?}");
        let answer = member.exchange(&accepts, 1).await;
        for given in answer.jobs.iter().filter_map(|(_, at)| left.remove(at)).collect::<Vec<_>>() {
            let is_passed =
                |it: &&&Job| it.tenant == given.tenant && it.deliver_at_ms < given.deliver_at_ms;
            if let Some(passed) = left.values().find(is_passed) {
                panic!("out of due order: {given:?} went before {passed:?}");
            }
        }
        accepts = answer.jobs.iter().map(|&id| (id, ACCEPT)).collect();
    }
    member.exchange(&accepts, 0).await;
}
