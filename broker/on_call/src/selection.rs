//! Where a search or an act may look, and how the audit log words it.

use guichet_admin::proto::{PartitionName, Selection, Stretch};
use tonic::Status;

use crate::OnCall;
use crate::rights::topic_of;

/// Of each list in an audit line.
const MAX_LISTED: usize = 4;

impl OnCall {
    /// `reads` says that the caller learns something of the records' content.
    pub(crate) fn check_selection(&self, selection: &Selection, reads: bool) -> Result<(), Status> {
        let group = selection.group_id.as_str();
        if self.is_admin() {
            return Ok(());
        }
        if reads && !self.may_read_jobs(group) {
            let what = "that needs `operate` or `consume`";
            return Err(
                self.deny(group, format!("read the jobs of the group {group:.255}; {what}"))
            );
        }
        let mut topics = selection.stretches.iter().map(|it| topic_of(&it.partition));
        if !selection.letters {
            return topics.try_for_each(|topic| match reads {
                true => self.require_jobs_in(group, topic),
                false => self.require_topic_of(group, topic),
            });
        }
        if reads && !self.may_read_letters(group) {
            let cause = match self.may_operate(group) {
                true => "its tenant may not read their topic",
                false => "that needs `operate`, or `consume` of their topic",
            };
            return Err(self.deny(group, format!("read the letters of {group:.255}; {cause}")));
        }
        let metadata = self.broker.metadata();
        let own = metadata.group(group).and_then(|it| it.settings.dead_letter_topic.as_deref());
        topics.find(|&topic| Some(topic) != own).map_or(Ok(()), |topic| {
            Err(Status::invalid_argument(format!(
                "{topic:.255} is not the dead-letter topic of {group:.255}"
            )))
        })
    }

    /// Turns "everywhere" into the topics that the caller may look in, if those are not all.
    pub(crate) fn narrow(&self, selection: &mut Selection, reads: bool) -> Result<(), Status> {
        let (metadata, id) = (self.broker.metadata(), selection.group_id.as_str());
        let is_everywhere = selection.stretches.is_empty() && !selection.letters;
        let Some(group) = metadata.group(id).filter(|_| is_everywhere) else { return Ok(()) };
        let topics = group.tracked.keys().filter_map(|&it| metadata.topic_by_id(it));
        let (mut open, closed): (Vec<_>, Vec<_>) = topics.partition(|it| match reads {
            true => self.may_read_jobs_in(id, &it.name),
            false => self.sees_topic_of(id, &it.name),
        });
        if closed.is_empty() {
            return Ok(());
        }
        if open.is_empty() {
            let what =
                format!("read the jobs of the group {id}; its tenant may not read its topics");
            return Err(self.deny(id, what));
        }
        open.sort_by(|a, b| a.name.cmp(&b.name));
        let whole = open.into_iter().flat_map(|topic| {
            (0..topic.partitions.len() as u32).map(move |partition| Stretch {
                partition: Some(PartitionName { topic: topic.name.to_string(), partition }),
                start: 0,
                end: i64::MAX,
                ..Stretch::default()
            })
        });
        selection.stretches = whole.collect();
        Ok(())
    }
}

pub(crate) fn missing() -> Status {
    Status::invalid_argument("the request has no selection")
}

pub(crate) fn tests_content(selection: &Selection) -> bool {
    !selection.headers.is_empty() || selection.key.is_some() || selection.text.is_some()
}

/// What is searched for may be a customer's data, so only its length is told.
pub(crate) fn describe(selection: &Selection) -> String {
    let mut parts = vec![String::from(if selection.letters { "letters" } else { "jobs" })];
    parts.extend(listed(&selection.headers, |header| {
        let name = String::from_utf8_lossy(&header.key);
        match &header.value {
            Some(value) => format!("header {name:.64} of {} bytes", value.len()),
            None => format!("header {name:.64}"),
        }
    }));
    parts.extend(selection.key.as_ref().map(|it| format!("a key of {} bytes", it.len())));
    parts.extend(selection.text.as_ref().map(|it| format!("a text of {} bytes", it.len())));
    parts.extend(listed(&selection.reasons, |reason| format!("{reason:.16}")));
    parts.extend(selection.since_unix_ms.map(|it| format!("since Unix time {it} ms")));
    parts.extend(selection.until_unix_ms.map(|it| format!("until Unix time {it} ms")));
    parts.extend(listed(&selection.stretches, |it| {
        format!("{} offsets {}..{}", label(&it.partition), it.start, it.end)
    }));
    parts.join(", ")
}

pub(crate) fn label(partition: &Option<PartitionName>) -> String {
    partition.as_ref().map(|it| format!("{}-{}", it.topic, it.partition)).unwrap_or_default()
}

fn listed<T>(all: &[T], word: impl Fn(&T) -> String) -> Vec<String> {
    let more = (all.len() > MAX_LISTED).then(|| format!("{} more", all.len() - MAX_LISTED));
    all.iter().take(MAX_LISTED).map(word).chain(more).collect()
}

#[cfg(test)]
mod tests {
    use guichet_admin::proto::PeekedHeader;

    use super::*;

    #[test]
    fn the_audit_log_gets_the_conditions_without_what_was_searched_for() {
        let stretch = |partition| Stretch {
            partition: Some(PartitionName { topic: "dead".into(), partition }),
            end: 9,
            ..Stretch::default()
        };
        let selection = Selection {
            letters: true,
            stretches: (0..6).map(stretch).collect(),
            headers: vec![PeekedHeader { key: b"kind".into(), value: Some(b"secret".into()) }],
            key: Some(b"secret".into()),
            text: Some(b"secret".into()),
            reasons: vec!["expired".into()],
            ..Selection::default()
        };
        let expected = "letters, header kind of 6 bytes, a key of 6 bytes, a text of 6 bytes, \
                        expired, dead-0 offsets 0..9, dead-1 offsets 0..9, dead-2 offsets 0..9, \
                        dead-3 offsets 0..9, 2 more";
        assert_eq!(describe(&selection), expected);
    }
}
