//! `tpuq import`. What it prints is applied with real kubectl, and judged by what Google then gets.

mod cloud;
mod file;
mod gcloud;
mod limits;
mod spellings;
mod tpu_vm;

use serde_json::Value;

use crate::{requests::sent_for, rig::*};

/// Applies the manifests, and returns the create that the last of them leads to.
fn apply(rig: &Rig, manifests: &str) -> Value {
    rig.kubectl(&["apply", "-f", "-"], manifests).ok();
    let object = yaml_documents(manifests).pop().unwrap();
    let name = text(&object["metadata"]["name"]);
    sent_for(rig, &if object["kind"] == SET { format!("{name}-0-1") } else { name.into() })
}

/// Asserts that it was refused as bad input, with nothing printed that could be applied.
#[track_caller]
fn assert_refused(ran: &Ran, why: &str) {
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""), "{}", ran.stderr);
    assert_contains(&ran.stderr, why);
}
