use std::collections::BTreeSet;

use guichet_model::{ErrorCode, FeatureLevel, Refusal};

use super::{Ownership, check_topic_name};
use crate::limits::MAX_TOPICS_PER_GROUP;
use crate::settings::{Layers, Overrides, Resource, Role};
use crate::stored::{self, command::Kind};
use crate::{Command, Metadata};

/// All that a `ShareGroup` says.
#[derive(Clone, Debug, Default)]
pub struct GroupDeclaration {
    pub id: String,
    pub ownership: Ownership,
    pub topics: BTreeSet<String>,
    pub settings: Overrides,
}

impl Metadata {
    pub fn plan_group_declaration(
        &self,
        declaration: GroupDeclaration,
        unix_ms: i64,
    ) -> Result<Option<Command>, Refusal> {
        let GroupDeclaration { id, ownership, topics, settings } = declaration;
        let tenant = self.check_reach(Some(&ownership.owner), &id)?;
        let role = Role::DeclaredGroup(&id);
        let layers = Layers { role, ..self.layers(Resource::Group(&id))? };
        let group = self.group(&id);
        let owner = group.and_then(|group| group.owner.as_ref());
        let ownership = ownership.checked(owner, &format!("group {id}"))?;
        if topics.len() > MAX_TOPICS_PER_GROUP {
            let message = format!("a share group can have at most {MAX_TOPICS_PER_GROUP} topics");
            return Err(ErrorCode::PolicyViolation.because(message));
        }
        topics.iter().try_for_each(|topic| check_topic_name(topic))?;
        let edit = layers.edit_to(&settings)?;
        let dead_letters = self.settings.for_group(role, &settings).dead_letter_topic.clone();
        if let Some(tenant) = tenant {
            topics.iter().try_for_each(|topic| tenant.check_reads(topic))?;
            dead_letters.iter().try_for_each(|topic| tenant.check_owns(topic))?;
        }
        if let Some(name) = dead_letters.filter(|name| topics.contains(name)) {
            let message = format!("the group reads {name}, so its dead letters need another topic");
            return Err(ErrorCode::InvalidConfig.because(message));
        }

        let same_topics = group.is_some_and(|group| {
            group.declared_topics == topics
                && tenant.is_none_or(|tenant| tenant.prefixes == group.tenant_prefixes)
        });
        if same_topics && edit.is_none() && owner == ownership.owner.as_ref() {
            return Ok(None);
        }
        Ok(Some(Command(Kind::AlterGroup(stored::AlterGroup {
            group: id,
            settings: edit,
            ownership: Some(ownership),
            declared_topics: topics.into_iter().collect(),
            unix_ms,
        }))))
    }

    /// Whether a Kafka client may delete a group's state in one topic, or the whole group.
    pub fn check_group_deletion(&self, id: &str, topic: Option<&str>) -> Result<(), Refusal> {
        let group = self.group(id).filter(|_| self.level() >= FeatureLevel::V2);
        group.map_or(Ok(()), |group| group.check_undeclared(topic))
    }

    /// Nothing, unless `owner_uid` owns the group.
    pub fn plan_group_release(
        &self,
        id: &str,
        owner_uid: &str,
        keep_data: bool,
    ) -> Option<Command> {
        self.group(id)?.owner.as_ref().filter(|owner| owner.uid == owner_uid)?;
        let release =
            stored::ReleaseGroup { group: id.into(), owner_uid: owner_uid.into(), keep_data };
        Some(Command(Kind::ReleaseGroup(release)))
    }
}
