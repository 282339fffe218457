//! Renders resources as Google shows them, which differs from what was sent.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    route::ApiVersion,
    schema::{camel_case, hide_alpha_fields},
    settings::{Initiator, OpenQuestions},
    state::{EmulatedNode, EmulatedOperation, EmulatedRequest, EmulatedState, ResourceName},
};

pub fn request(name: &ResourceName, request: &EmulatedRequest, open: &OpenQuestions, version: ApiVersion) -> Value {
    let before_active = matches!(
        request.state,
        EmulatedState::Creating
            | EmulatedState::Accepted
            | EmulatedState::WaitingForResources
            | EmulatedState::Provisioning
    );
    let parent = name.numbered_parent();
    let spec = |(slice, id): (usize, &String)| {
        let mut node = node_input(name, request, request.nodes.get(slice).filter(|_| open.request_shows_patches));
        if !open.shows_labels_when_active
            && !before_active
            && let Some(fields) = node.as_object_mut()
        {
            fields.remove("labels");
            fields.remove("metadata");
        }
        let mut spec = json!({"parent": parent, "nodeId": id});
        spec["node"] = node;
        spec
    };
    let specs: Vec<_> = request.order.node_ids.iter().enumerate().map(spec).collect();
    let mut shown = request.order.terms.clone();
    shown["name"] = name.to_string().into();
    shown["createTime"] = json!(request.created);
    shown["tpu"]["nodeSpec"] = specs.into();
    shown["state"] = state(request, open);
    if shown.get("queueingPolicy").is_none() {
        shown["queueingPolicy"] = json!({});
    }
    if version == ApiVersion::V2 {
        hide_alpha_fields(&mut shown);
    }
    shown
}

fn state(request: &EmulatedRequest, open: &OpenQuestions) -> Value {
    if let Some(state) = &request.disguise {
        return json!({"state": state});
    }
    let mut state = json!({"state": request.state});
    if let (EmulatedState::Suspending | EmulatedState::Suspended, Some(initiator)) = (request.state, request.initiator)
    {
        state["stateInitiator"] = json!(initiator);
    }
    if request.state == EmulatedState::Failed {
        state["failedData"] = json!({"error": request.failure});
    } else if open.shows_state_data && request.state != EmulatedState::WaitingForResources {
        state[camel_case(&format!("{:?}_data", request.state).to_lowercase())] = json!({});
    }
    state
}

/// The node as it was asked for, but with the present metadata of `patched`.
fn node_input(name: &ResourceName, request: &EmulatedRequest, patched: Option<&EmulatedNode>) -> Value {
    let mut node = request.order.node.clone();
    if let Some(patched) = patched
        && patched.patches.version > 0
        && let Some(fields) = node.as_object_mut()
    {
        match request.node_metadata(patched) {
            Value::Null => fields.remove("metadata"),
            metadata => fields.insert("metadata".into(), metadata.clone()),
        };
    }
    node["queuedResource"] = format!("{}/queuedResources/{}", name.numbered_parent(), name.id).into();
    node["useTpuVm"] = true.into();
    for empty in ["bootDisk", "schedulingConfig", "serviceAccount", "shieldedInstanceConfig"] {
        if node.get(empty).is_none() {
            node[empty] = json!({});
        }
    }
    node
}

pub fn node_state<'a>(request: &EmulatedRequest, node: &'a EmulatedNode, now: Timestamp) -> &'a str {
    match (request.state, &node.condition.state, node.boot) {
        (EmulatedState::Suspending, ..) if request.initiator == Some(Initiator::Service) => "PREEMPTED",
        (EmulatedState::Suspending, ..) => "DELETING",
        (_, Some(forced), _) => forced,
        (_, _, Some(boot)) if boot.ready_at <= now => "READY",
        (_, _, Some(boot)) if boot.after_reset => "RESTARTING",
        _ => "CREATING",
    }
}

/// What is wrong with the node, if anything is.
pub fn ill_health(node: &EmulatedNode, now: Timestamp) -> Option<&str> {
    let is_maintained = node.maintained_until.is_some_and(|end| now < end);
    node.condition.health.as_deref().or(is_maintained.then_some("UNHEALTHY_MAINTENANCE"))
}

pub fn node(
    name: &ResourceName,
    request: &EmulatedRequest,
    node: &EmulatedNode,
    open: &OpenQuestions,
    now: Timestamp,
) -> Value {
    let mut shown = node_input(name, request, Some(node));
    if !open.shows_node_labels
        && let Some(fields) = shown.as_object_mut()
    {
        fields.remove("labels");
    }
    let state = node_state(request, node, now);
    shown["name"] = format!("{}/nodes/{}", name.parent(), node.id).into();
    shown["createTime"] = json!(node.created);
    shown["acceleratorType"] = request.order.slice.name.as_str().into();
    shown["state"] = state.into();
    if let Some(health) = ill_health(node, now) {
        shown["health"] = health.into();
    } else if state == "READY" {
        shown["health"] = "HEALTHY".into();
    }
    if let Some(maintenance) = &node.condition.upcoming_maintenance {
        shown["upcomingMaintenance"] = maintenance.clone();
    }
    if request.order.multislice {
        shown["multisliceNode"] = true.into();
    }
    if node.boot.is_some() {
        let interfaces = request.order.interfaces();
        let of_each_vm = (0..request.order.slice.workers).flat_map(|_| interfaces);
        let endpoints = (node.first_address..).zip(of_each_vm);
        shown["networkEndpoints"] =
            endpoints.map(|(address, interface)| endpoint(address, interface["enableExternalIps"] == true)).collect();
    }
    shown
}

/// Addresses from 198.18.0.0/15, which is set aside for tests. Nothing answers on them, and like real
/// ones they are reused.
fn endpoint(index: u64, public: bool) -> Value {
    let [.., high, low] = (index % 0xfffe + 1).to_be_bytes();
    let mut endpoint = json!({"ipAddress": Ipv4Addr::new(198, 18, high, low), "port": 8470, "accessConfig": {}});
    if public {
        endpoint["accessConfig"]["externalIp"] = json!(Ipv4Addr::new(198, 19, high, low));
    }
    endpoint
}

pub fn operation(
    name: &ResourceName,
    operation: &EmulatedOperation,
    result: Option<Value>,
    version: ApiVersion,
) -> Value {
    let version = version.as_str();
    let (target, kind) = if operation.is_on_node {
        (format!("{}/nodes/{}", operation.target.parent(), operation.target.id), "Node")
    } else {
        (operation.target.to_string(), "QueuedResource")
    };
    let mut shown = json!({
        "name": format!("{}/operations/{}", name.parent(), name.id),
        "metadata": {
            "@type": "type.googleapis.com/google.cloud.common.OperationMetadata",
            "createTime": operation.created,
            "target": target,
            "verb": operation.verb,
            "apiVersion": version,
        },
    });
    let Some(ended) = operation.ended else { return shown };
    if operation.stalled {
        return shown;
    }
    shown["done"] = true.into();
    shown["metadata"]["endTime"] = json!(ended);
    if let Some(failure) = &operation.failure {
        shown["error"] = json!(failure);
    } else if operation.verb == "delete" {
        shown["response"] = json!({"@type": "type.googleapis.com/google.protobuf.Empty"});
    } else {
        shown["response"] = result.unwrap_or_else(|| json!({"name": target}));
        shown["response"]["@type"] = format!("type.googleapis.com/google.cloud.tpu.{version}.{kind}").into();
    }
    shown
}
