//! What a VM's metadata server answers.

use jiff::Timestamp;

use super::{
    guest::is_attribute_path,
    settings::WorkerIndex,
    state::{Boot, Emulator, ResourceName},
};

const LARGEST_VALUE: usize = 256 << 10;

/// One VM, from the creation of its node until its end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VmId {
    pub request: ResourceName,
    /// Tells it from a VM of an earlier request with the same name.
    pub request_created: Timestamp,
    pub index: WorkerIndex,
}

/// An HTTP status and a text.
type MetadataReply = (u16, String);

fn found(value: Option<&str>) -> MetadataReply {
    value.map_or_else(|| (404, "Not found".into()), |value| (200, value.into()))
}

impl Emulator {
    /// Answers a call that a process of this boot makes. `path` is below `/computeMetadata/v1/instance/`.
    pub(super) fn answer_metadata(
        &mut self,
        (vm, boot): (&VmId, Boot),
        method: &str,
        path: &str,
        body: &[u8],
        now: Timestamp,
    ) -> MetadataReply {
        self.advance(now);
        let request = match self.requests.get_mut(&vm.request) {
            Some(request) if request.current_boot(vm.index.slice, now) == Some(boot) => request,
            // Its processes are about to be killed, and must leave no trace meanwhile.
            _ => return (503, "The VM is down".into()),
        };
        let node = &request.nodes[vm.index.slice];
        match (method, path.split_once('/').unwrap_or((path, ""))) {
            ("GET", ("attributes", "agent-worker-number")) => (200, vm.index.worker.to_string()),
            ("GET", ("attributes", "instance-id")) => (200, node.id.clone()),
            ("GET", ("attributes", "accelerator-type")) => (200, request.order.slice.name.clone()),
            ("GET", ("attributes", key)) => found(request.metadata(key)),
            ("GET", ("preempted", "")) if node.condition.state.as_deref() == Some("PREEMPTED") => (200, "TRUE".into()),
            ("GET", ("preempted", "")) => (200, "FALSE".into()),
            (_, ("guest-attributes", path)) => {
                if self.settings.guest.attributes_disabled {
                    return (403, "Guest attributes endpoint access is disabled.".into());
                }
                let guest = request.guests.entry(vm.index).or_default();
                if !guest.admit_query(&self.settings.guest, now) {
                    return (429, "Too many queries of guest attributes".into());
                }
                match method {
                    _ if !is_attribute_path(path) => (400, "The path must have the form NAMESPACE/KEY".into()),
                    "GET" => found(guest.attributes.get(path).map(String::as_str)),
                    "PUT" if body.len() > LARGEST_VALUE => (400, "A value may have 256 KiB at most".into()),
                    "PUT" => {
                        guest.attributes.insert(path.into(), String::from_utf8_lossy(body).into());
                        (200, String::new())
                    }
                    "DELETE" => found(guest.attributes.remove(path).map(|_| "")),
                    _ => (405, "Method not allowed".into()),
                }
            }
            _ => found(None),
        }
    }
}
