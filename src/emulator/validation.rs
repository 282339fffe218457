//! Checks what a create asks for.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    catalogue::Slice,
    error::ApiError,
    later,
    schema::{seconds, time},
    state::ResourceName,
};

/// The body of a create that passed the checks, with what follows from it.
#[derive(Clone, Debug)]
pub struct ValidRequest {
    /// The request without its `tpu`, and with relative times made absolute.
    pub terms: Value,
    pub node: Value,
    pub node_ids: Vec<String>,
    pub multislice: bool,
    pub slice: Slice,
    pub preemptible: bool,
    pub not_before: Option<Timestamp>,
    pub not_after: Option<Timestamp>,
}

impl ValidRequest {
    /// The settings of each network interface of a VM, which has at least one.
    pub fn interfaces(&self) -> &[Value] {
        match self.node["networkConfigs"].as_array() {
            Some(several) if !several.is_empty() => several,
            _ => std::slice::from_ref(&self.node["networkConfig"]),
        }
    }
}

fn check(holds: bool, message: &str) -> Result<(), ApiError> {
    if holds { Ok(()) } else { Err(ApiError::invalid(message)) }
}

fn one_of(message: &Value, fields: &[&str]) -> Result<(), ApiError> {
    let set = fields.iter().filter(|field| message.get(field).is_some()).count();
    check(set <= 1, &format!("Only one of {} may be set", fields.join(", ")))
}

impl ValidRequest {
    /// `terms` has been through [`super::schema::parse`].
    pub fn new(name: &ResourceName, mut terms: Value, max_id_length: usize, now: Timestamp) -> Result<Self, ApiError> {
        let tpu = terms.as_object_mut().and_then(|terms| terms.remove("tpu")).unwrap_or_default();
        let Some([spec]) = tpu["nodeSpec"].as_array().map(Vec::as_slice) else {
            return Err(ApiError::invalid("A request takes exactly one node_spec"));
        };
        let parents = [name.parent(), name.numbered_parent()];
        check(parents.iter().any(|parent| spec["parent"] == *parent), "node_spec.parent must be the request's parent")?;
        let node = spec["node"].clone();
        let slice = check_node(&node)?;
        check_tier(&terms)?;
        let (not_before, not_after) = resolve_queueing_window(&mut terms, now)?;

        one_of(spec, &["nodeId", "multisliceParams", "multiNodeParams"])?;
        let slices = spec.get("multisliceParams").or(spec.get("multiNodeParams"));
        let node_ids = if let Some(params) = slices {
            let count = params["nodeCount"].as_u64().unwrap_or_default();
            check((2..=256).contains(&count), "node_count must be from 2 to 256")?;
            check(!slice.name.starts_with("v2-") && !slice.name.starts_with("v3-"), "Multislice needs v4 or later")?;
            let prefix = params["nodeIdPrefix"].as_str().unwrap_or(&name.id);
            (0..count).map(|index| format!("{prefix}-{index}")).collect()
        } else {
            vec![spec["nodeId"].as_str().ok_or_else(|| ApiError::invalid("node_id is required"))?.to_owned()]
        };
        for id in node_ids.iter().chain([&name.id]) {
            let legal = id.chars().all(|c| c.is_ascii_alphanumeric() || "_.~+%-".contains(c));
            check(legal && (1..=max_id_length).contains(&id.len()), &format!("Malformed name: '{id}'"))?;
        }
        let preemptible =
            terms.get("spot").or(terms.get("bestEffort")).is_some() || terms["provisioningModel"] == "SPOT";
        Ok(Self { terms, node, node_ids, multislice: slices.is_some(), slice, preemptible, not_before, not_after })
    }

    pub fn chips(&self) -> u64 {
        self.slice.chips * self.node_ids.len() as u64
    }

    pub fn run_end(&self, active: Timestamp) -> Option<Timestamp> {
        let run = &self.terms["runDuration"];
        time(&run["terminationTime"]).or_else(|| Some(later(active, seconds(&run["maxRunDuration"])?)))
    }
}

fn check_node(node: &Value) -> Result<Slice, ApiError> {
    one_of(node, &["acceleratorType", "acceleratorConfig"])?;
    one_of(node, &["networkConfig", "networkConfigs"])?;
    check(node.get("runtimeVersion").is_some(), "runtime_version is required")?;
    let labels = node["labels"].as_object().cloned().unwrap_or_default();
    let legal = |text: &str| text.len() <= 63 && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'));
    let all_legal = labels.iter().all(|(key, value)| {
        key.starts_with(|c: char| c.is_ascii_lowercase()) && legal(key) && value.as_str().is_some_and(legal)
    });
    check(all_legal && labels.len() <= 64, "The resource labels are invalid")?;
    Slice::of(node).ok_or_else(|| {
        let asked = node.get("acceleratorType").unwrap_or(&node["acceleratorConfig"]);
        ApiError::invalid(format!("Cloud TPU was unable to find the accelerator type {asked} in this zone"))
    })
}

fn check_tier(terms: &Value) -> Result<(), ApiError> {
    one_of(terms, &["spot", "guaranteed", "bestEffort"])?;
    one_of(&terms["runDuration"], &["maxRunDuration", "terminationTime"])?;
    let model = &terms["provisioningModel"];
    check(terms.get("spot").is_none() || *model != "STANDARD", "spot conflicts with the provisioning model STANDARD")?;
    let run = seconds(&terms["runDuration"]["maxRunDuration"]).unwrap_or_default();
    check(*model != "FLEX_START" || run <= 7.0 * 86_400.0, "A flex-start request runs for 7 days at most")
}

/// Returns the start and end of the time in which the request may be fulfilled.
fn resolve_queueing_window(
    terms: &mut Value,
    now: Timestamp,
) -> Result<(Option<Timestamp>, Option<Timestamp>), ApiError> {
    let Some(policy) = terms.get_mut("queueingPolicy") else { return Ok((None, None)) };
    one_of(policy, &["validUntilDuration", "validUntilTime", "validAfterDuration", "validAfterTime", "validInterval"])?;
    for (relative, absolute) in [("validUntilDuration", "validUntilTime"), ("validAfterDuration", "validAfterTime")] {
        if let Some(span) = seconds(&policy[relative]) {
            *policy = json!({absolute: later(now, span)});
        }
    }
    let start = time(&policy["validAfterTime"]).or(time(&policy["validInterval"]["startTime"]));
    let end = time(&policy["validUntilTime"]).or(time(&policy["validInterval"]["endTime"]));
    check(end.is_none_or(|end| end > now && Some(end) > start), "The queueing policy ends before it can begin")?;
    Ok((start, end))
}
