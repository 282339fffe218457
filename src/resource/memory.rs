//! What the controller knows of an object beyond its status.
//!
//! Losing all of it, as a restart does, is safe: a new leader assumes that any call may be in flight.

use jiff::Timestamp;

use crate::cloud::{
    Mutation,
    error::{CloudError, ErrorKind},
    wire::{self, RemoteNode, RemoteResource},
};

/// Kept from one reconcile to the next.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// A list that began before this says nothing: we have read or changed the request since.
    pub touched_at: Option<Timestamp>,
    /// When a create or delete last ended without a clear answer.
    pub unclear_at: Option<Timestamp>,
    /// The `requestId` of the last call, if its answer was unclear.
    pub unanswered: Option<(Mutation, String)>,
    /// The last create and the last delete that Google accepted, unless they went on to fail.
    pub create: Option<Accepted>,
    pub delete: Option<Accepted>,
    pub delete_refusal: Option<CloudError>,
    /// Status has recorded a reset, and Google has surely not been asked for it yet.
    pub reset_owed: bool,
    /// When the create was sent that found its quota in use.
    pub quota_full_at: Option<Timestamp>,
    pub failed_looks: u32,
    /// No cloud call is due before this, whatever else wakes the object.
    pub retry_at: Option<Timestamp>,
    /// How many times in a row the object has backed off.
    pub retries: u32,
    pub generation: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Accepted {
    pub operation: String,
    pub progress: Progress,
    /// By our clock.
    pub at: Timestamp,
    /// By Google's, if it said.
    pub began: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Running,
    Succeeded,
    /// Google no longer knows the operation.
    Forgotten,
}

/// Learnt in this reconcile, and so fresh enough to act on.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    /// A GET of the request. It is dropped when anything happens that could outdate it.
    pub look: Option<Look>,
    /// GETs of the nodes that a list left out.
    pub nodes: Option<Result<Vec<RemoteNode>, CloudError>>,
    pub operation_read: bool,
    /// The change that was tried, and its answer.
    pub tried: Option<(Mutation, Result<(), CloudError>)>,
    /// Why `metadataFrom` cannot be resolved.
    pub missing_metadata: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Look {
    pub started: Timestamp,
    /// An error can never be taken for absence.
    pub found: Result<Option<RemoteResource>, CloudError>,
}

impl Observations {
    pub fn refusal(&self, of: Mutation) -> Option<&CloudError> {
        self.tried.as_ref().filter(|(change, _)| *change == of)?.1.as_ref().err()
    }

    pub fn has_tried(&self, wanted: Mutation) -> bool {
        self.tried.as_ref().is_some_and(|(change, _)| *change == wanted)
    }
}

impl Memory {
    /// An edit or a deletion deserves a prompt answer.
    pub fn note_generation(&mut self, generation: Option<i64>) {
        if self.generation != generation {
            (self.generation, self.retry_at, self.retries) = (generation, None, 0);
        }
    }

    pub fn note_look(&mut self, pass: &mut Observations, look: Look) {
        self.failed_looks = if look.found.is_ok() { 0 } else { self.failed_looks.saturating_add(1) };
        pass.look = Some(look);
    }

    pub fn note_rest(&mut self, retry_at: Option<Timestamp>) {
        if retry_at.is_none() {
            (self.retries, self.failed_looks) = (0, 0);
        } else if retry_at != self.retry_at {
            self.retries = self.retries.saturating_add(1);
        }
        self.retry_at = retry_at;
    }

    /// A `requestId` is used again only after an unclear answer: Google may replay a clear refusal.
    pub fn request_id(&self, change: Mutation) -> Option<String> {
        self.unanswered.as_ref().filter(|(kind, _)| *kind == change).map(|(_, id)| id.clone())
    }

    pub fn note_answer(&mut self, pass: &mut Observations, call: Sent, answer: Result<wire::Operation, CloudError>) {
        let Sent { change, request_id, at, answered } = call;
        let answer = answer.and_then(|operation| operation.failure().map_or(Ok(operation), Err));
        let kind = answer.as_ref().err().map(|error| error.kind);
        let unclear = kind == Some(ErrorKind::Unclear) && change != Mutation::Reset;
        self.unanswered = unclear.then_some((change, request_id));
        if unclear {
            self.unclear_at = Some(answered);
        }
        let accepted = answer.as_ref().ok().map(|operation| Accepted {
            operation: operation.name.clone(),
            progress: if operation.done { Progress::Succeeded } else { Progress::Running },
            at: answered,
            began: operation.create_time(),
        });
        match change {
            Mutation::Create => {
                self.create = accepted;
                self.quota_full_at = (kind == Some(ErrorKind::QuotaInUse)).then_some(at);
            }
            Mutation::Delete => {
                self.delete = accepted;
                self.delete_refusal = answer.as_ref().err().cloned().or(self.delete_refusal.take());
            }
            Mutation::Reset => self.reset_owed = matches!(kind, Some(ErrorKind::RateLimited | ErrorKind::Unavailable)),
        }
        pass.look = None;
        pass.tried = Some((change, answer.map(drop)));
    }

    pub fn accepted(&mut self, change: Mutation) -> &mut Option<Accepted> {
        if change == Mutation::Create { &mut self.create } else { &mut self.delete }
    }

    pub fn note_operation(
        &mut self,
        pass: &mut Observations,
        of: Mutation,
        read: Result<Option<wire::Operation>, CloudError>,
    ) {
        pass.operation_read = true;
        let (progress, failure) = match read {
            Ok(Some(operation)) if operation.done => (Progress::Succeeded, operation.failure()),
            Ok(None) => (Progress::Forgotten, None),
            // One that we may not read is no more use than one that is gone: the request itself decides.
            Err(error) if error.kind == ErrorKind::Denied => (Progress::Forgotten, None),
            Ok(Some(_)) | Err(_) => return,
        };
        pass.look = None;
        let Some(accepted) = self.accepted(of).take() else { return };
        match failure {
            None => *self.accepted(of) = Some(Accepted { progress, ..accepted }),
            Some(error) if of == Mutation::Create => {
                self.quota_full_at = (error.kind == ErrorKind::QuotaInUse).then_some(accepted.at);
                pass.tried = Some((of, Err(error)));
            }
            Some(error) => self.delete_refusal = Some(error),
        }
    }
}

/// A change that was sent.
pub struct Sent {
    pub change: Mutation,
    pub request_id: String,
    pub at: Timestamp,
    pub answered: Timestamp,
}
