//! Where an object's addresses are published. Both kinds have it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    conditions::{Conditions, PUBLISHED},
    reason::Reason,
};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Publish {
    /// A ConfigMap that exists only while this object is Ready, so that a Pod which needs it waits.
    pub config_map: Option<ConfigMapTarget>,
    /// A headless Service with a host name for each worker that is ready: rREPLICA-sSLICE-wWORKER.
    pub service: Option<ServiceTarget>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapTarget {
    /// Its name. One that this object does not own is never replaced.
    #[schemars(length(max = 253))]
    pub name: String,
    /// True keeps it while any replica of a set is Ready, with only those replicas in it.
    pub when_partly_ready: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceTarget {
    /// Its name. One that this object does not own is never replaced.
    #[schemars(length(max = 63))]
    pub name: String,
    /// TCP ports that the workers listen on.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub ports: Option<Vec<Port>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Port {
    /// The port's name.
    #[schemars(length(max = 63))]
    pub name: String,
    /// Its number.
    #[schemars(range(min = 1, max = 65_535))]
    pub port: i32,
}

/// How publishing went.
#[derive(Clone, Debug, PartialEq)]
pub enum PublishResult {
    /// Nothing is asked for, and nothing is left.
    Off,
    Current,
    Failed {
        reason: Reason,
        message: String,
    },
}

impl PublishResult {
    pub fn set_condition(&self, conditions: &mut Conditions, now: Timestamp) {
        match self {
            Self::Off => conditions.remove(PUBLISHED),
            Self::Current => {
                conditions.set_true(PUBLISHED, Reason::Published, "What is published follows this object.", now);
            }
            Self::Failed { reason, message } => conditions.set_false(PUBLISHED, reason.clone(), message, now),
        }
    }
}
