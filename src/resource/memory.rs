//! What the controller knows of an object beyond its status.
//!
//! Losing all of it, as a restart does, is safe: a new leader assumes that any call may be in flight.

use jiff::Timestamp;

use super::reports::AgentMemory;
use crate::api::{assignment::Task, conditions::without_error_id};
use crate::cloud::{
    Mutation,
    error::{CloudError, ErrorKind},
    remote::{Operation, RemoteNode, RemoteResource},
};

/// Kept from one reconcile to the next.
#[derive(Clone, Debug, Default)]
pub struct ResourceMemory {
    /// When we last read or changed the request ourselves. A list that began before this says nothing.
    pub last_contact: Option<Timestamp>,
    /// Whether an earlier reconcile of this process has brought status up to date with Google.
    pub has_followed: bool,
    /// When a create or delete last ended without a clear answer.
    pub unclear_at: Option<Timestamp>,
    /// The `requestId` of the last call, if its answer was unclear.
    pub unanswered: Option<(Mutation, String)>,
    /// The last create and the last delete that Google accepted, unless they went on to fail.
    pub create: Option<AcceptedCall>,
    pub delete: Option<AcceptedCall>,
    pub delete_refusal: Option<CloudError>,
    /// Status has recorded a reset, and Google has surely not been asked for it yet.
    pub reset_owed: bool,
    /// The digest of the Secrets in the create that Google has, or may have.
    pub sent_secrets: Option<String>,
    /// The error that the last reconciles ended with, and how many in a row did.
    pub last_error: Option<(Box<CloudError>, u32)>,
    /// How many reads in a row have failed.
    pub failed_reads: u32,
    /// When a GET last worked after reads had failed.
    pub readable_again_at: Option<Timestamp>,
    /// No cloud call is due before this, whatever else wakes the object.
    pub retry_at: Option<Timestamp>,
    /// How many times in a row the object has backed off.
    pub retries: u32,
    pub generation: Option<i64>,
    pub agent: AgentMemory,
}

/// A create or delete that Google has taken on.
#[derive(Clone, Debug)]
pub struct AcceptedCall {
    pub operation: String,
    pub state: OperationState,
    /// By our clock.
    pub answered_at: Timestamp,
    /// By Google's clock, if it said.
    pub operation_create_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationState {
    Running,
    Succeeded,
    /// Google no longer knows the operation.
    Forgotten,
}

/// Learnt in this reconcile, and so fresh enough to act on.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Observations {
    /// A GET of the request. It is dropped when anything happens that could outdate it.
    pub lookup: Option<Lookup>,
    /// GETs of the nodes that a list left out.
    pub nodes: Option<Result<Vec<RemoteNode>, CloudError>>,
    pub operation_read: bool,
    pub quotas_asked: bool,
    /// Whether a slice has been asked for its workers' reports.
    pub reports_read: bool,
    pub last_reports_read: bool,
    /// Whether a slice has been sent a message, or was found to have it.
    pub message_sent: bool,
    /// Whether the Run of the last assignment, read past the cache, still has that as its open attempt.
    pub is_attempt_open: Option<bool>,
    /// The script of the next assignment, or why it cannot be used.
    pub script: Option<(Task, Result<ScriptFacts, String>)>,
    /// The error of a delete whose operation was found to have failed.
    pub failed_operation: Option<CloudError>,
    /// The change that was tried, and its answer.
    pub tried: Option<(Mutation, Result<(), CloudError>)>,
    /// Why `metadataFrom` or `run` cannot be resolved.
    pub missing_metadata: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ScriptFacts {
    pub digest: String,
    pub has_secrets: bool,
}

#[derive(Clone, Debug)]
pub struct Lookup {
    pub started: Timestamp,
    /// An error can never be taken for absence.
    pub result: Result<Option<RemoteResource>, CloudError>,
}

/// A change that was sent, and Google's answer.
pub struct Exchange {
    pub mutation: Mutation,
    pub request_id: String,
    pub answered_at: Timestamp,
    pub answer: Result<Operation, CloudError>,
}

impl Observations {
    pub fn refusal(&self, mutation: Mutation) -> Option<&CloudError> {
        match &self.tried {
            Some((tried, Err(error))) if *tried == mutation => Some(error),
            _ => None,
        }
    }

    fn error(&self) -> Option<&CloudError> {
        match (&self.lookup, &self.tried) {
            (Some(Lookup { result: Err(error), .. }), _) | (_, Some((_, Err(error)))) => Some(error),
            _ => self.failed_operation.as_ref(),
        }
    }

    pub fn has_tried(&self, mutation: Mutation) -> bool {
        self.tried.as_ref().is_some_and(|(tried, _)| *tried == mutation)
    }
}

impl ResourceMemory {
    /// An edit or a deletion ends the back-off: it deserves a prompt answer.
    pub fn record_generation(&mut self, generation: Option<i64>) {
        if self.generation != generation {
            self.generation = generation;
            self.retry_at = None;
            self.retries = 0;
        }
    }

    pub fn record_read<T>(&mut self, result: &Result<T, CloudError>) {
        self.failed_reads = if result.is_ok() { 0 } else { self.failed_reads.saturating_add(1) };
    }

    /// How many reconciles in a row have ended with this error before this one.
    pub fn earlier_repeats(&self, error: &CloudError) -> u32 {
        let Some((last, count)) = &self.last_error else { return 0 };
        let same_text = without_error_id(&last.text) == without_error_id(&error.text);
        if last.reason() == error.reason() && (same_text || error.is_passing()) { *count } else { 0 }
    }

    pub fn record_requeue(&mut self, observations: &Observations, retry_at: Option<Timestamp>) {
        if let Some(error) = observations.error() {
            self.last_error = Some((Box::new(error.clone()), self.earlier_repeats(error).saturating_add(1)));
        }
        if retry_at.is_none() {
            self.retries = 0;
            self.failed_reads = 0;
            self.last_error = None;
        } else if retry_at != self.retry_at {
            self.retries = self.retries.saturating_add(1);
        }
        self.retry_at = retry_at;
    }

    /// A `requestId` is used again only after an unclear answer: Google may replay a clear refusal.
    pub fn request_id_to_repeat(&self, mutation: Mutation) -> Option<String> {
        let (unanswered, request_id) = self.unanswered.as_ref()?;
        (*unanswered == mutation).then(|| request_id.clone())
    }

    pub fn record_exchange(&mut self, observations: &mut Observations, exchange: Exchange) {
        let Exchange { mutation, request_id, answered_at, answer } = exchange;
        let answer = answer.and_then(|operation| operation.failure().map_or(Ok(operation), Err));
        let error_kind = answer.as_ref().err().map(|error| error.kind);
        self.unanswered = None;
        if answer.as_ref().is_err_and(|error| error.may_have_landed) && mutation != Mutation::Reset {
            self.unanswered = Some((mutation, request_id));
            self.unclear_at = Some(answered_at);
        }
        let accepted = answer.as_ref().ok().map(|operation| AcceptedCall {
            operation: operation.name.clone(),
            state: if operation.done { OperationState::Succeeded } else { OperationState::Running },
            answered_at,
            operation_create_time: operation.create_time(),
        });
        match mutation {
            Mutation::Create => self.create = accepted,
            Mutation::Delete => {
                self.delete = accepted;
                if let Err(error) = &answer {
                    self.delete_refusal = Some(error.clone());
                }
            }
            Mutation::Reset => {
                self.reset_owed = matches!(error_kind, Some(ErrorKind::RateLimited | ErrorKind::Unavailable));
            }
        }
        observations.lookup = None;
        observations.tried = Some((mutation, answer.map(drop)));
    }

    pub fn accepted_call(&mut self, mutation: Mutation) -> &mut Option<AcceptedCall> {
        if mutation == Mutation::Create { &mut self.create } else { &mut self.delete }
    }

    pub fn record_operation(
        &mut self,
        observations: &mut Observations,
        mutation: Mutation,
        read: Result<Option<Operation>, CloudError>,
    ) {
        observations.operation_read = true;
        let (state, failure) = match read {
            Ok(Some(operation)) if operation.done => (OperationState::Succeeded, operation.failure()),
            Ok(None) => (OperationState::Forgotten, None),
            // One that we may not read is no more use than one that is gone: the request itself decides.
            Err(error) if error.kind == ErrorKind::Denied => (OperationState::Forgotten, None),
            Ok(Some(_)) | Err(_) => return,
        };
        observations.lookup = None;
        let Some(call) = self.accepted_call(mutation).take() else { return };
        match failure {
            None => *self.accepted_call(mutation) = Some(AcceptedCall { state, ..call }),
            Some(error) if mutation == Mutation::Create => observations.tried = Some((mutation, Err(error))),
            Some(error) => {
                self.delete_refusal = Some(error.clone());
                observations.failed_operation = Some(error);
            }
        }
    }
}
