//! Whether a request that stands at the object's cloud ID is the object's.

use jiff::SignedDuration;

use super::Step;
use crate::{api::resource::Management, cloud::wire::RemoteResource, resource::memory::Progress};

/// How far a request's `createTime` may be from that of the operation which created it.
const SAME_MOMENT: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    Us,
    Another,
    /// It has no labels of ours, but Google may have stopped showing them.
    Unknown,
}

impl Step<'_> {
    pub(super) fn owner(&self, found: &RemoteResource) -> Owner {
        let pinned = self.status.create_time;
        // Labels and operations prove only what an object made itself.
        if self.object.spec.management() != Management::Create {
            return if pinned == found.create_time { Owner::Us } else { Owner::Another };
        }
        if pinned.is_some() && pinned == found.create_time {
            return Owner::Us;
        }
        let within = |of: Option<jiff::Timestamp>, span| {
            of.zip(found.create_time).is_some_and(|(time, created)| created.duration_since(time).abs() <= span)
        };
        // An operation that failed may have left the ID free for someone else at once.
        let succeeded = self.memory.create.as_ref().filter(|create| create.progress == Progress::Succeeded);
        match self.labelled_owner(found) {
            Owner::Another => Owner::Another,
            _ if self.identity.generated => Owner::Us,
            // A namesake of the pinned request is foreign even with our labels, which can be copied,
            // unless it came so soon that it is a create of ours which landed late.
            Owner::Us if pinned.is_none() || within(pinned, self.policy.settle_time * 2) => Owner::Us,
            _ if within(pinned, self.policy.settle_time * 2) => Owner::Unknown,
            _ if pinned.is_some() => Owner::Another,
            _ if within(succeeded.map(|create| create.began.unwrap_or(create.at)), SAME_MOMENT) => Owner::Us,
            _ => Owner::Unknown,
        }
    }

    fn labelled_owner(&self, found: &RemoteResource) -> Owner {
        let installation = found.installation.as_deref().map(|mark| mark == self.policy.installation.as_str());
        // The fingerprint of a spec that was only partly read is not the one that was sent.
        let object = found.object.as_deref().filter(|_| self.object.spec.unreadable.is_none());
        match (installation, object.map(|mark| mark == self.identity.fingerprint)) {
            (Some(false), _) | (_, Some(false)) => Owner::Another,
            (Some(true), Some(true)) => Owner::Us,
            _ => Owner::Unknown,
        }
    }

    /// Whether a create of this object's may have been accepted. That all of this process's were refused
    /// proves nothing, since another may have led for a moment.
    pub(super) fn may_have_created(&self) -> bool {
        self.object.intent().is_some()
    }
}
