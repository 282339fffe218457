//! What the replicas' steps add up to, beside their own state.

use jiff::Timestamp;

use crate::{
    admission::readings::ReadRequest,
    api::{event::Event, reason::Reason, time::earliest},
    set::{
        child::{Child, Serial},
        demand::FailedSearch,
    },
};

pub struct Effects {
    pub last_serial: Option<Serial>,
    /// New serials are above this too.
    pub lowest_serial: Option<Serial>,
    /// In the set's whole life.
    pub requeues: i64,
    pub events: Vec<Event>,
    pub read_requests: Vec<ReadRequest>,
    pub requeue_at: Option<Timestamp>,
    pub failed_searches: Vec<FailedSearch>,
}

impl Effects {
    pub fn new(last_serial: Option<Serial>, requeues: i64) -> Self {
        Self {
            last_serial,
            lowest_serial: None,
            requeues,
            events: vec![],
            read_requests: vec![],
            requeue_at: None,
            failed_searches: vec![],
        }
    }

    pub fn next_serial(&mut self) -> Serial {
        *self.last_serial.insert(Serial::after(self.last_serial.max(self.lowest_serial)))
    }

    /// Asks for another decision by this time.
    pub fn requeue_at(&mut self, time: Timestamp) {
        self.requeue_at = earliest([self.requeue_at, Some(time)]);
    }

    pub fn ask_for_reading(&mut self, child: &Child, since: Timestamp) {
        self.read_requests.push(ReadRequest { child: child.key.clone(), since });
    }

    /// Records an Event. `what` is the rest of a sentence that begins with the replica.
    pub fn normal(&mut self, replica: i32, reason: Reason, what: &str) {
        self.events.push(Event::normal(reason, format!("Replica {replica} {what}")));
    }

    pub fn warning(&mut self, replica: i32, reason: Reason, what: &str) {
        self.events.push(Event::warning(reason, format!("Replica {replica} {what}")));
    }
}
