//! Undoes what Google does to a request between taking it and showing it.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};

use super::Notes;
use crate::api::{
    names::CloudId,
    node::Node,
    request::{MultisliceParams, NodeSpec, QueueingPolicy, Tpu},
    time::{DurationSpec, TimeSpec},
};

/// One multislice entry comes back as one entry for each slice.
pub fn join_slices(tpu: &mut Tpu, notes: &mut Notes) -> Result<()> {
    let [first, rest @ ..] = &tpu.node_spec[..] else { return Ok(()) };
    if rest.is_empty() {
        return Ok(());
    }
    ensure!(
        tpu.node_spec.iter().all(|entry| entry.node == first.node && entry.multislice().is_none()),
        "its nodeSpec entries differ or count slices of their own, and a request takes only one kind of slice; import each as a request of its own"
    );
    let count = tpu.node_spec.len();
    let ids: Vec<_> = tpu.node_spec.iter().filter_map(|entry| entry.node_id.as_ref()).map(CloudId::as_str).collect();
    let prefix = ids.first().and_then(|id| Some(id.rsplit_once('-')?.0));
    let prefix = prefix.filter(|prefix| (0..count).all(|index| ids.contains(&format!("{prefix}-{index}").as_str())));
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

/// Google fills in both sides of a choice, and reports health in a field that is also an input.
pub fn undo_node(node: &mut Node) {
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

/// A duration comes back as a time. People write whole seconds, so a fraction shows that Google worked it out.
pub fn undo_window(policy: &mut QueueingPolicy, created: Timestamp, notes: &mut Notes) {
    let mut undo = |name: &str, time: &mut Option<TimeSpec>, duration: &mut Option<DurationSpec>| {
        let Some(shown) = time.as_ref().map(TimeSpec::get).filter(|time| *time > created) else { return };
        let span = shown.duration_since(created);
        // The two times need not come from the same reading of Google's clock.
        let minutes = SignedDuration::from_mins((span + SignedDuration::from_secs(30)).as_mins());
        let seconds = SignedDuration::from_secs((span + SignedDuration::from_millis(500)).as_secs());
        let near = !minutes.is_zero() && (span - minutes).abs() < SignedDuration::from_secs(3);
        if (shown.subsec_nanosecond() != 0 || (span == minutes && created.subsec_nanosecond() == 0))
            && let Some(written) = DurationSpec::tidy(if near { minutes } else { seconds })
        {
            notes.push(format!("{name}Time {shown} is {written} after createTime, and is written as {name}Duration"));
            (*time, *duration) = (None, Some(written));
        }
    };
    undo("validUntil", &mut policy.valid_until_time, &mut policy.valid_until_duration);
    undo("validAfter", &mut policy.valid_after_time, &mut policy.valid_after_duration);
}
