//! Guest attributes: values that a VM writes to its metadata server, and that the API shows.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    error::ApiError,
    hosts::EmulatedHost,
    later,
    settings::{GuestSettings, WhenNoGuestAttributes, WorkerIndex},
    state::{Emulator, ResourceName},
};

pub(super) const REPORT_PATH: &str = "tpuq/report";
/// The namespaces that Google's agent writes.
const AGENT_NAMESPACES: [&str; 2] = ["deviceInfo", "hostkeys"];

/// What the metadata server holds for one VM.
#[derive(Clone, Debug, Default)]
pub(super) struct GuestState {
    /// By `NAMESPACE/KEY`.
    pub attributes: BTreeMap<String, String>,
    /// What the emulated agent had last written when the VM went down.
    pub last_emulated_report: Option<String>,
    recent_queries: VecDeque<Timestamp>,
}

impl GuestState {
    /// Counts a query, unless the VM is at one of its limits.
    pub fn admit_query(&mut self, limits: &GuestSettings, now: Timestamp) -> bool {
        self.recent_queries.retain(|time| now < later(*time, 60.0));
        let in_last_second = self.recent_queries.iter().filter(|time| now < later(**time, 1.0)).count();
        if self.recent_queries.len() >= limits.queries_per_minute || in_last_second >= limits.queries_per_second {
            return false;
        }
        self.recent_queries.push_back(now);
        true
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct AttributeQuery {
    #[serde(alias = "query_path")]
    query_path: String,
    #[serde(alias = "worker_ids")]
    worker_ids: Vec<String>,
}

impl AttributeQuery {
    fn workers(&self, count: u64) -> Result<Vec<u64>, ApiError> {
        // gcloud asks for all of them with one empty ID.
        if self.worker_ids.iter().all(String::is_empty) {
            return Ok((0..count).collect());
        }
        let parse = |id: &String| match id.parse() {
            Ok(worker) if worker < count => Ok(worker),
            _ => Err(ApiError::invalid(format!("The node has no worker '{id}'"))),
        };
        self.worker_ids.iter().map(parse).collect()
    }

    /// The path is empty, `NAMESPACE/` or `NAMESPACE/KEY`.
    fn selects(&self, namespace: &str, key: &str) -> bool {
        let path = self.query_path.trim_matches('/');
        path.is_empty() || path == namespace || path.split_once('/') == Some((namespace, key))
    }
}

/// Whether it has the form `NAMESPACE/KEY`.
pub(super) fn is_attribute_path(path: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    path.split_once('/').is_some_and(|(namespace, key)| is_name(namespace) && is_name(key))
}

impl EmulatedHost {
    /// A value that was written outranks an emulated report.
    fn guest_attributes(&self, index: WorkerIndex, has_keys: bool, now: Timestamp) -> BTreeMap<String, String> {
        let mut attributes = BTreeMap::new();
        if has_keys {
            attributes.insert("hostkeys/ssh-ed25519".into(), format!("emulated-key-{}", index.worker));
        }
        if let Some(report) = self.agent.report(index, now).or_else(|| self.guest.last_emulated_report.clone()) {
            attributes.insert(REPORT_PATH.into(), report);
        }
        attributes.extend(self.guest.attributes.clone());
        attributes
    }
}

impl Emulator {
    /// The name of the request that has this node, and which of its slices the node is.
    pub(super) fn locate_node(&self, node: &ResourceName) -> Result<(ResourceName, usize), ApiError> {
        let not_found = || ApiError::not_found(&node.id);
        let owner = node.sibling(self.node_owners.get(node).ok_or_else(not_found)?);
        let slice = self.request(&owner)?.nodes.iter().position(|it| it.id == node.id).ok_or_else(not_found)?;
        Ok((owner, slice))
    }

    pub(super) fn get_guest_attributes(
        &mut self,
        node: &ResourceName,
        body: &Value,
        now: Timestamp,
    ) -> Result<Value, ApiError> {
        let query = AttributeQuery::deserialize(body)
            .map_err(|error| ApiError::invalid(format!("Invalid JSON payload received: {error}")))?;
        let (owner, slice) = self.locate_node(node)?;
        let (limits, open) = (&self.settings.guest, &self.settings.open);
        if limits.attributes_disabled {
            return Err(ApiError::new(9, "Constraint constraints/compute.disableGuestAttributesAccess violated"));
        }
        let request = self.requests.get_mut(&owner).ok_or_else(|| ApiError::not_found(&owner))?;
        let has_booted = request.nodes[slice].boot.is_some_and(|boot| boot.after_reset || boot.ready_at <= now);
        let mut entries = Vec::new();
        for worker in query.workers(request.order.slice.workers)? {
            let index = WorkerIndex { slice, worker };
            let host = request.host_mut(index)?;
            if open.outside_reads_count && !host.guest.admit_query(limits, now) {
                let text = "Quota exceeded for the limit 'guest attribute queries per minute'";
                return Err(ApiError::new(8, text).with_reason("RATE_LIMIT_EXCEEDED"));
            }
            let mut items = Vec::new();
            for (path, value) in host.guest_attributes(index, has_booted, now) {
                if let Some((namespace, key)) = path.split_once('/')
                    && query.selects(namespace, key)
                    && (open.shows_custom_guest_attributes || AGENT_NAMESPACES.contains(&namespace))
                {
                    items.push(json!({"namespace": namespace, "key": key, "value": value}));
                }
            }
            let value = match open.when_no_guest_attributes {
                _ if !items.is_empty() => json!({"items": items}),
                WhenNoGuestAttributes::EmptyEntry => json!({}),
                WhenNoGuestAttributes::NoEntry => continue,
                WhenNoGuestAttributes::NotFound => return Err(ApiError::not_found(&query.query_path)),
            };
            entries.push(json!({"queryPath": query.query_path, "queryValue": value}));
        }
        Ok(if entries.is_empty() { json!({}) } else { json!({"guestAttributes": entries}) })
    }

    /// Writes any value as if the node's worker had, past every limit. `None` removes what was written.
    pub fn set_guest_attribute(
        &mut self,
        node: &ResourceName,
        worker: u64,
        path: &str,
        value: Option<String>,
    ) -> Result<(), ApiError> {
        let (owner, slice) = self.locate_node(node)?;
        let attributes = &mut self.request_mut(&owner)?.host_mut(WorkerIndex { slice, worker })?.guest.attributes;
        if !is_attribute_path(path) {
            return Err(ApiError::invalid("path must have the form NAMESPACE/KEY"));
        }
        match value {
            Some(value) => attributes.insert(path.into(), value),
            None => attributes.remove(path),
        };
        Ok(())
    }
}
