//! Pausing a share group from outside its settings, where no declaration undoes it.

use guichet_model::{ErrorCode, FeatureLevel, Refusal};

use crate::stored::{self, command::Kind};
use crate::{Command, Group, Metadata, Pause};

impl Metadata {
    /// A group that was paused already keeps the name and the time of that pause.
    pub fn plan_pause(
        &self,
        id: &str,
        user: Option<&str>,
        unix_ms: i64,
    ) -> Result<Option<Command>, Refusal> {
        let (group, level) = (self.share_group(id)?, self.level());
        if level < FeatureLevel::V2 {
            return Err(ErrorCode::PolicyViolation.because(format!(
                "pausing needs feature level 2, and the cluster is at level {level}; set `paused` in the ShareGroup instead"
            )));
        }
        let pause = Pause { user: user.map(Into::into), unix_ms };
        Ok(group.pause.is_none().then(|| set_pause(id, Some(pause))))
    }

    /// Refused while the group would stay paused all the same.
    pub fn plan_resume(&self, id: &str) -> Result<Option<Command>, Refusal> {
        let group = self.share_group(id)?;
        if group.settings.paused {
            let step = match &group.owner {
                Some(_) => "set `paused` to false in its ShareGroup",
                None => "set guichet.paused to false with Kafka's tools",
            };
            let cause = format!("the group {id} is paused by its own settings; first {step}");
            return Err(ErrorCode::PolicyViolation.because(cause));
        }
        Ok(group.pause.is_some().then(|| set_pause(id, None)))
    }

    pub(crate) fn share_group(&self, id: &str) -> Result<&Group, Refusal> {
        let group = self.group(id).filter(|group| group.is_share_group());
        let unknown = || format!("there is no share group {id:.255}");
        Ok(group.ok_or_else(|| ErrorCode::GroupIdNotFound.because(unknown()))?)
    }
}

fn set_pause(group: &str, pause: Option<Pause>) -> Command {
    Command(Kind::SetPause(stored::SetPause { group: group.into(), pause }))
}
