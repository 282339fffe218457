//! The control interface, below `/emulator`.

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    error::ApiError,
    faults::FaultRule,
    guest::REPORT_PATH,
    route::method_names,
    settings::{Failure, Initiator},
    state::{EmulatedState, Emulator, ResourceName},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DelayBody {
    seconds: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AttributeBody {
    #[serde(default)]
    worker: u64,
    path: Option<String>,
    value: Option<String>,
}

impl Emulator {
    pub fn control(&mut self, method: &str, path: &[&str], body: Value, now: Timestamp) -> Result<Value, ApiError> {
        self.advance(now);
        match (method, path) {
            ("GET", ["settings"]) => return Ok(json!(self.settings)),
            ("GET", ["calls"]) => return Ok(json!(self.calls)),
            ("GET", ["changes"]) => return Ok(json!(self.changes)),
            ("GET", ["requests"]) => return Ok(self.list_requests()),
            ("GET", ["scripts"]) => return Ok(json!(self.journal.records().collect::<Vec<_>>())),
            ("PATCH", ["settings"]) => {
                let mut settings = json!(self.settings);
                json_patch::merge(&mut settings, &body);
                self.settings = parse(settings)?;
                self.reconsider(now);
                // Agents start on the VMs that are up, if the change turns `reports` on.
                self.node_timers.extend(self.requests.keys().map(|name| (now, name.clone())));
            }
            ("POST", ["faults"]) => self.add_fault(parse(body)?)?,
            ("DELETE", ["faults"]) => self.faults.clear(),
            ("POST", ["projects", project, "locations", zone, collection, last]) => {
                let (id, action) = last.split_once(':').unwrap_or((last, ""));
                let name = ResourceName { project: (*project).into(), zone: (*zone).into(), id: id.into() };
                self.act(&name, collection, action, body, now)?;
            }
            _ => return Err(unknown_call()),
        }
        Ok(json!({}))
    }

    fn list_requests(&self) -> Value {
        let each = self.requests.iter().map(|(name, request)| {
            let mut row = json!(name);
            row["state"] = json!(request.state);
            row["since"] = json!(request.since);
            row["createTime"] = json!(request.created);
            row["chips"] = request.order.chips().into();
            if let Some(end) = self.journal.last_end(&request.scripts) {
                row["runEnd"] = json!(end);
            }
            row
        });
        each.collect()
    }

    fn add_fault(&mut self, fault: FaultRule) -> Result<(), ApiError> {
        if fault.call.as_ref().is_some_and(|call| !method_names().any(|name| name == call)) {
            let known = method_names().collect::<Vec<_>>().join(", ");
            return Err(ApiError::invalid(format!("call must be one of {known}")));
        }
        self.faults.push(fault);
        Ok(())
    }

    fn act(
        &mut self,
        name: &ResourceName,
        collection: &str,
        action: &str,
        body: Value,
        now: Timestamp,
    ) -> Result<(), ApiError> {
        if collection == "nodes" {
            return self.act_on_node(name, action, body, now);
        }
        let state = self.request(name)?.state;
        let has_tpu = matches!(state, EmulatedState::Provisioning | EmulatedState::Active);
        let queued = matches!(state, EmulatedState::Accepted | EmulatedState::WaitingForResources);
        match (collection, action) {
            ("queuedResources", "preempt") if has_tpu => self.suspend(name, Initiator::Service, None, now),
            ("queuedResources", "fail") if has_tpu => self.suspend(name, Initiator::Service, Some(failure(body)?), now),
            ("queuedResources", "fail") if queued => self.fail(name, failure(body)?, now),
            ("queuedResources", "preempt" | "fail") => {
                return Err(ApiError::new(9, format!("Cannot {action} a request in state {}", json!(state))));
            }
            ("queuedResources", "kill") => self.kill_vms(name, parse::<DelayBody>(body)?.seconds, now)?,
            ("queuedResources", "report") => self.plan_run(name, parse(body)?, now)?,
            ("queuedResources", "vanish") => self.remove(name, now),
            ("queuedResources", "disguise") => {
                self.request_mut(name)?.disguise = body["state"].as_str().map(String::from);
            }
            _ => return Err(unknown_call()),
        }
        Ok(())
    }

    fn act_on_node(&mut self, name: &ResourceName, action: &str, body: Value, now: Timestamp) -> Result<(), ApiError> {
        match action {
            "set" => {
                let (owner, slice) = self.locate_node(name)?;
                self.request_mut(&owner)?.nodes[slice].condition = parse(body)?;
                Ok(())
            }
            "setGuestAttribute" => {
                let AttributeBody { worker, path, value } = parse(body)?;
                self.set_guest_attribute(name, worker, path.as_deref().unwrap_or(REPORT_PATH), value)
            }
            "maintain" => self.maintain(name, parse(body)?, now),
            "replace" => self.replace_slice(name, parse::<DelayBody>(body)?.seconds, now),
            "ssh" => self.ssh(name, parse::<DelayBody>(body)?.seconds, now),
            _ => Err(unknown_call()),
        }
    }
}

fn failure(body: Value) -> Result<Failure, ApiError> {
    if body == json!({}) { Ok(Failure::new(13, "An internal error has occurred")) } else { parse(body) }
}

fn parse<T: DeserializeOwned>(body: Value) -> Result<T, ApiError> {
    serde_json::from_value(body).map_err(|error| ApiError::invalid(error.to_string()))
}

fn unknown_call() -> ApiError {
    ApiError::new(12, "The control interface has no such call; docs/emulator.md lists them")
}
