//! Where a group's dead letters go.

use std::collections::BTreeSet;

use guichet_cluster::{Group, Metadata, Topic};

pub enum Destination<'a> {
    Nowhere,
    ToBeCreated(&'a str),
    Topic(&'a Topic),
}

/// Where a group's dead letters go, or what a person must change so that they can.
pub fn destination<'a>(
    metadata: &'a Metadata,
    group: &'a Group,
) -> Result<Destination<'a>, String> {
    let Some(name) = &group.settings.dead_letter_topic else { return Ok(Destination::Nowhere) };
    let declared = group.has_declared_defaults();
    if leads_back(metadata, &group.id, name) {
        return Err(format!(
            "dead letters sent to {name} would come back to this group; choose another topic"
        ));
    }
    match metadata.topic(name) {
        None if declared || metadata.settings().auto_create_dead_letter_topics => {
            Ok(Destination::ToBeCreated(name))
        }
        None => Err(format!("the dead-letter topic {name} does not exist; create it")),
        Some(topic) if !declared && !topic.settings.takes_dead_letters => Err(format!(
            "set errors.deadletterqueue.group.enable=true on the dead-letter topic {name}"
        )),
        Some(topic) if topic.settings.cleanup_policy.compact => Err(format!(
            "the dead-letter topic {name} is compacted, which would lose letters; set its cleanup.policy to delete"
        )),
        Some(topic) => Ok(Destination::Topic(topic)),
    }
}

/// Whether the group reads the topic, or one that its letters could be dead-lettered on to.
pub fn leads_back(metadata: &Metadata, group: &str, first: &str) -> bool {
    let (mut seen, mut unvisited) = (BTreeSet::from([first]), vec![first]);
    while let Some(name) = unvisited.pop() {
        let readers =
            metadata.topic(name).into_iter().flat_map(|it| metadata.groups_tracking(it.id));
        for (reader, _) in readers {
            if *reader.id == *group {
                return true;
            }
            let next = reader.settings.dead_letter_topic.as_deref();
            unvisited.extend(next.filter(|next| seen.insert(next)));
        }
    }
    false
}
