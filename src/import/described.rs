//! Google describes a request differently from how it was sent. This module undoes those changes.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};

use super::Notes;
use crate::api::{
    names::CloudId,
    node::Node,
    request::{MultisliceParams, NodeSpec, QueueingPolicy, Tpu},
    time::{DurationSpec, TimeSpec},
};

/// Google describes a multislice request with one entry for each slice. This joins them into one.
pub fn join_slices(tpu: &mut Tpu, notes: &mut Notes) -> Result<()> {
    let [first, _, ..] = &tpu.node_spec[..] else { return Ok(()) };
    ensure!(
        tpu.node_spec.iter().all(|entry| entry.node == first.node && entry.multislice().is_none()),
        "its nodeSpec entries differ or count slices of their own, and a request takes only one kind of slice; \
         import each as a request of its own"
    );
    let count = tpu.node_spec.len();
    let ids: Vec<_> = tpu.node_spec.iter().filter_map(|entry| entry.node_id.as_ref()).map(CloudId::as_str).collect();
    let prefix = numbered_prefix(&ids, count);
    if prefix.is_none() && !ids.is_empty() {
        notes.push(format!(
            "cannot carry over the node names {}: slices are named PREFIX-0, PREFIX-1 and so on",
            ids.join(", ")
        ));
    }
    let node_id_prefix = prefix.and_then(|prefix| prefix.parse().ok());
    let multislice_params = Some(MultisliceParams { node_count: count.try_into()?, node_id_prefix });
    tpu.node_spec = vec![NodeSpec { node_id: None, multislice_params, ..first.clone() }];
    Ok(())
}

/// The prefix, if the IDs are `PREFIX-0`, `PREFIX-1` and so on for all `count` slices, in any order.
fn numbered_prefix<'a>(ids: &[&'a str], count: usize) -> Option<&'a str> {
    let (prefix, _) = ids.first()?.rsplit_once('-')?;
    let ids: HashSet<_> = ids.iter().copied().collect();
    let is_complete = (0..count).all(|index| ids.contains(format!("{prefix}-{index}").as_str()));
    is_complete.then_some(prefix)
}

/// Google fills in both sides of an either-or, and reports health in a field that is also an input.
pub fn remove_derived_fields(node: &mut Node) {
    if node.accelerator_type.is_some() {
        node.accelerator_config = None;
    }
    if node.network_configs.as_ref().is_some_and(|all| all.len() > 1 || node.network_config.is_none()) {
        node.network_config = None;
    } else {
        node.network_configs = None;
    }
    node.health = None;
}

/// Google describes a duration in the queueing policy as the time at which it ends. This restores the duration.
pub fn restore_durations(policy: &mut QueueingPolicy, created: Timestamp, notes: &mut Notes) {
    let fields = [
        ("validUntil", &mut policy.valid_until_time, &mut policy.valid_until_duration),
        ("validAfter", &mut policy.valid_after_time, &mut policy.valid_after_duration),
    ];
    for (name, time, duration) in fields {
        if let Some(shown) = time.as_ref().map(TimeSpec::get)
            && let Some(original) = original_duration(created, shown)
        {
            notes.push(format!("{name}Time {shown} is {original} after createTime, and is written as {name}Duration"));
            *time = None;
            *duration = Some(original);
        }
    }
}

/// The duration from which Google worked out `shown`, or `None` if a person seems to have written that time.
fn original_duration(created: Timestamp, shown: Timestamp) -> Option<DurationSpec> {
    if shown <= created {
        return None;
    }
    let span = shown.duration_since(created);
    let nearest_minute = SignedDuration::from_mins((span + SignedDuration::from_secs(30)).as_mins());
    let nearest_second = SignedDuration::from_secs((span + SignedDuration::from_millis(500)).as_secs());

    // People write whole seconds, so a fraction shows that Google worked the time out.
    let has_fraction = shown.subsec_nanosecond() != 0;
    let is_whole_minutes = span == nearest_minute && created.subsec_nanosecond() == 0;
    if !has_fraction && !is_whole_minutes {
        return None;
    }
    // The two times need not come from the same reading of Google's clock.
    let is_near_a_minute = !nearest_minute.is_zero() && (span - nearest_minute).abs() < SignedDuration::from_secs(3);
    DurationSpec::tidy(if is_near_a_minute { nearest_minute } else { nearest_second })
}
