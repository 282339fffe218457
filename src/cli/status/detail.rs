//! The report on one object, with a row for each replica. Its JSON is public.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    fleet::SetRow,
    problems::{self, Concern},
};
use crate::{
    api::{
        request::Tier,
        resource::QueuedResource,
        script::{Script, ScriptState},
        set::{Parameters, QueuedResourceSet},
        set_status::ReplicaStatus,
    },
    cli::cluster::replicas,
};

#[derive(Serialize)]
pub struct Detail {
    pub namespace: String,
    pub object: String,
    pub message: Option<String>,
    /// `None` for a `QueuedResource`.
    pub set: Option<SetRow>,
    pub replicas: Vec<ReplicaRow>,
    pub problems: Vec<Concern>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaRow {
    pub replica: i32,
    /// That of its `QueuedResource`, or its own while it has none.
    pub phase: Option<String>,
    pub queued_resource: Option<String>,
    pub zone: Option<String>,
    pub accelerator_type: Option<String>,
    pub tier: Option<Tier>,
    pub requeues: i64,
    pub run: Option<ScriptState>,
    pub exit_code: Option<i32>,
    /// Those that it was started with, even if its entry has been edited since.
    pub parameters: Option<Parameters>,
    pub message: Option<String>,
}

impl Detail {
    pub fn of_set(set: &Arc<QueuedResourceSet>, children: &[Arc<QueuedResource>], now: Timestamp) -> Self {
        let by_name: HashMap<_, _> = children.iter().map(|child| (child.name_any(), child)).collect();
        let row = |slot: &ReplicaStatus| {
            let child = slot.current.as_ref().and_then(|name| by_name.get(name));
            let row = child.map_or_else(|| ReplicaRow::without_a_request(slot), |child| ReplicaRow::of(child));
            let parameters = if slot.parameters == set.spec.entry_digest(slot.replica) {
                set.spec.entry(slot.replica).cloned()
            } else {
                child.map(|child| earlier_parameters(set, child))
            };
            ReplicaRow { replica: slot.replica, requeues: slot.requeues, parameters, ..row }
        };
        Self {
            namespace: set.namespace().unwrap_or_default(),
            object: format!("qrset/{}", set.name_any()),
            message: set.status.as_ref().and_then(|status| status.message.clone()),
            set: Some(SetRow::of(set)),
            replicas: replicas(set).iter().map(row).collect(),
            problems: problems::of_all(std::slice::from_ref(set), children, now),
        }
    }

    pub fn of_resource(object: &QueuedResource, now: Timestamp) -> Self {
        let row = ReplicaRow::of(object);
        Self {
            namespace: object.namespace().unwrap_or_default(),
            object: format!("qr/{}", object.name_any()),
            message: row.message.clone(),
            set: None,
            replicas: vec![row],
            problems: problems::of_resource(object, now).into_iter().collect(),
        }
    }
}

/// The child's variables that are not the template's.
fn earlier_parameters(set: &QueuedResourceSet, child: &QueuedResource) -> Parameters {
    let variables = |run: Option<&Script>| run.and_then(|run| run.env.clone()).unwrap_or_default();
    let shared = variables(set.spec.template.spec.run.as_deref());
    let own = variables(child.spec.run.as_deref()).into_iter().filter(|variable| !shared.contains(variable));
    own.filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?))).collect()
}

impl ReplicaRow {
    fn of(object: &QueuedResource) -> Self {
        let status = object.status.clone().unwrap_or_default();
        Self {
            phase: status.phase.map(|phase| format!("{phase:?}")),
            queued_resource: Some(object.name_any()),
            zone: object.spec.zone.as_ref().map(ToString::to_string),
            accelerator_type: object.accelerator(),
            tier: object.tier(),
            run: status.run.as_ref().map(|run| run.state),
            exit_code: status.run.and_then(|run| run.exit_code),
            message: status.message,
            ..Self::default()
        }
    }

    fn without_a_request(slot: &ReplicaStatus) -> Self {
        Self {
            phase: slot.phase.map(|phase| format!("{phase:?}")),
            message: slot.last_outcome.as_ref().map(|outcome| outcome.message.clone()),
            ..Self::default()
        }
    }
}
