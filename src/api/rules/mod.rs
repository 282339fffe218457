//! Validation that the API server runs at `kubectl apply`. Each message says what to write instead.
//!
//! No rule lists zones, accelerators or runtimes, and none compares a time with the present: an old
//! manifest must apply again.

mod set;

use schemars::{Schema, json_schema};
use serde_json::{Value, json};
pub use set::set;

/// What ends every generated cloud ID. See `resource::identity`.
const GENERATED_ID: &str = "-tq[a-z2-7]{6}-[a-z2-7]{12}$";

const SPOT: &str = "(has(self.spot) || (has(self.provisioningModel) && self.provisioningModel == 'SPOT'))";
const BEST_EFFORT: &str = "has(self.bestEffort)";
const FLEX_START: &str = "(has(self.provisioningModel) && self.provisioningModel == 'FLEX_START')";
const RESERVED: &str = "(has(self.reservationName) \
    || (has(self.guaranteed) && has(self.guaranteed.reserved) && self.guaranteed.reserved) \
    || (has(self.provisioningModel) && self.provisioningModel == 'RESERVATION_BOUND'))";
/// On-demand or reserved, whose spellings may stand together.
const FIRM: &str = "(has(self.guaranteed) || has(self.reservationName) \
    || (has(self.provisioningModel) && self.provisioningModel in ['STANDARD', 'RESERVATION_BOUND']))";
const NAMES_A_TIER: &str = "(has(self.spot) || has(self.bestEffort) || has(self.guaranteed) \
    || has(self.reservationName) || has(self.provisioningModel))";
const CHOOSE_A_TIER: &str = "choose a tier; write \"spot: {}\" for spot (the braces matter), or \
    \"provisioningModel: STANDARD\" for on-demand";

pub fn rule(expression: impl Into<String>, message: &str) -> Value {
    json!({"rule": expression.into(), "message": message})
}

/// A rule whose refusal names a field below the one that it stands on.
fn rule_at(field: &str, expression: impl Into<String>, message: &str) -> Value {
    json!({"rule": expression.into(), "message": message, "fieldPath": field})
}

/// A pattern as a CEL rule, because OpenAPI's `pattern` cannot say how to fix the value.
pub fn patterned_string(max_length: usize, pattern: &str, fix: &str) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": max_length,
        "x-kubernetes-validations": [rule(format!("self.matches('{pattern}')"), fix)],
    })
}

/// The schema at a dotted path, where `[]` steps into a list.
fn at<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    let found = path.split('.').filter(|step| !step.is_empty()).fold(schema, |schema, step| match step {
        "[]" => &mut schema["items"],
        field => &mut schema["properties"][field],
    });
    assert!(found.is_object(), "the schema has no {path}");
    found
}

fn add(schema: &mut Value, path: &str, rule: Value) {
    let rules = &mut at(schema, path)["x-kubernetes-validations"];
    match rules.as_array_mut() {
        Some(rules) => rules.push(rule),
        None => *rules = json!([rule]),
    }
}

fn count(tests: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    tests.into_iter().map(|test| format!("({} ? 1 : 0)", test.as_ref())).collect::<Vec<_>>().join(" + ")
}

fn at_most_one(fields: &[&str], message: &str) -> Value {
    rule(format!("{} <= 1", count(fields.iter().map(|field| format!("has(self.{field})")))), message)
}

/// Adds the rules of a `QueuedResource` to its schema.
pub fn resource(root: &mut Value) {
    let spec = at(root, "spec");
    publish(at(spec, "publish"));
    complete_node(at(spec, "tpu.nodeSpec.[].node"));
    request(spec);
    limits(spec);
    let require = |field: &str, fix| rule_at(&format!(".{field}"), format!("has(self.{field})"), fix);
    add(spec, "", require("zone", "name the zone to ask in, such as \"zone: us-east5-b\""));
    management(spec);

    add(
        spec,
        "",
        rule_at(
            ".tpu.nodeSpec",
            "!has(self.tpu) || !has(self.zone) || self.tpu.nodeSpec.all(s, \
             !has(s.parent) || s.parent.endsWith('/locations/' + self.zone))",
            "parent names another zone than spec.zone; leave parent out",
        ),
    );
    immutable(spec, &["management", "deletionPolicy", "maxActiveDuration", "activeUntil", "publish"]);
}

/// What `Create`, `Adopt` and `Observe` each need, and cannot take.
fn management(spec: &mut Value) {
    let mode = "(has(self.management) ? self.management : 'Create')";
    let creating = |test: &str| format!("{mode} != 'Create' || {test}");
    add(spec, "", rule_at(".tpu", creating("has(self.tpu)"), "describe the TPU under tpu.nodeSpec[0].node"));
    add(spec, "", rule(creating(NAMES_A_TIER), CHOOSE_A_TIER));
    let chosen = creating(&format!("!has(self.queuedResourceId) || !self.queuedResourceId.matches('{GENERATED_ID}')"));
    let fix = "this ID has the form of those that tpuq generates; choose another, leave it out, or write \
               \"management: Adopt\" and no request";
    add(spec, "", rule_at(".queuedResourceId", chosen, fix));

    let existing = |test: &str| format!("{mode} == 'Create' || {test}");
    let fix = "name the request to adopt or observe; `tpuq import cloud` prints manifests for what is there";
    add(spec, "", rule_at(".queuedResourceId", existing("has(self.queuedResourceId)"), fix));
    let bare = format!("!({NAMES_A_TIER} || has(self.tpu) || has(self.queueingPolicy) || has(self.runDuration))");
    let fix = "Adopt and Observe take the request as it is; leave out tpu, the tier, queueingPolicy and runDuration";
    add(spec, "", rule_at(".management", existing(&bare), fix));

    let hands_off = format!(
        "{mode} != 'Observe' || !(has(self.maxActiveDuration) || has(self.activeUntil) \
         || (has(self.deletionPolicy) && self.deletionPolicy == 'Delete'))"
    );
    let fix = "an observed request is never deleted; leave out maxActiveDuration, activeUntil and deletionPolicy, \
               or write \"management: Adopt\"";
    add(spec, "", rule_at(".management", hands_off, fix));
    let old = mode.replace("self.", "oldSelf.");
    let fix = "only Observe can become Adopt; to hand a request over, set deletionPolicy: Retain, delete this \
               object, and apply a new one";
    add(spec, "", rule_at(".management", format!("{mode} == {old} || ({old} == 'Observe' && {mode} == 'Adopt')"), fix));
}

/// One rule for each field, on the spec: a rule on the field itself does not run when the field is
/// added or removed, which would let spot become on-demand.
fn immutable(spec: &mut Value, editable: &[&str]) {
    let fields = spec["properties"].as_object().into_iter().flatten().map(|(field, _)| field.clone());
    for f in fields.filter(|field| !editable.contains(&field.as_str())).collect::<Vec<_>>() {
        let same = format!("has(self.{f}) == has(oldSelf.{f}) && (!has(self.{f}) || self.{f} == oldSelf.{f})");
        let fix = "Google cannot change a request; undo this edit, rename the object, or use a QueuedResourceSet";
        add(spec, "", rule_at(&format!(".{f}"), same, fix));
    }
}

fn limits(spec: &mut Value) {
    let fix = "a limit of zero would give the TPU back at once; leave it out for no limit";
    add(spec, "maxActiveDuration", rule("self.matches('[1-9]')", fix));
}

fn request(spec: &mut Value) {
    tier(spec);
    add(spec, "", scheduling_agrees());
    let policies = ["validUntilDuration", "validUntilTime", "validAfterDuration", "validAfterTime", "validInterval"];
    let fix = "set one queueing policy; for both a start and an end, write validInterval: {startTime, endTime}";
    add(spec, "queueingPolicy", at_most_one(&policies, fix));
    add(
        spec,
        "queueingPolicy.validInterval",
        rule_at(
            ".endTime",
            "!has(self.startTime) || !has(self.endTime) || timestamp(self.startTime) < timestamp(self.endTime)",
            "the interval ends before it starts; make endTime later than startTime",
        ),
    );
    let fix = "set maxRunDuration or terminationTime, not both";
    add(spec, "runDuration", at_most_one(&["maxRunDuration", "terminationTime"], fix));

    // The bound is for CEL's cost estimate. It is above 1 so that the rule, which has a fix, speaks first.
    at(spec, "tpu.nodeSpec")["maxItems"] = json!(4);
    let fix = "write exactly one entry; for several slices, give it multisliceParams: {nodeCount: N}";
    add(spec, "tpu.nodeSpec", rule("size(self) == 1", fix));
    node_spec(at(spec, "tpu.nodeSpec.[]"));
}

fn tier(fields: &mut Value) {
    let fix = "these fields name different tiers; keep one of spot, bestEffort, provisioningModel: FLEX_START, \
               a reservation, or on-demand (guaranteed, provisioningModel: STANDARD)";
    add(fields, "", rule(format!("{} <= 1", count([SPOT, BEST_EFFORT, FLEX_START, FIRM])), fix));
}

fn scheduling_agrees() -> Value {
    let c = "s.node.schedulingConfig";
    let on = |field: &str| format!("(has({c}.{field}) && {c}.{field})");
    let model = |name: &str| format!("(has({c}.provisioningModel) && {c}.provisioningModel == '{name}')");
    let implications = [
        (format!("{} || {}", on("spot"), model("SPOT")), SPOT.to_owned()),
        (on("preemptible"), format!("{SPOT} || {BEST_EFFORT}")),
        (format!("{} || has({c}.reservationName) || {}", on("reserved"), model("RESERVATION_BOUND")), RESERVED.into()),
        (model("STANDARD"), FIRM.into()),
    ];
    let agrees = implications.map(|(said, tier)| format!("(!({said}) || {tier})")).join(" && ");
    rule_at(
        ".tpu.nodeSpec",
        format!("!has(self.tpu) || self.tpu.nodeSpec.all(s, !has({c}) || ({agrees}))"),
        "node.schedulingConfig contradicts the request's tier; remove it, or name the same tier in spec",
    )
}

fn node_spec(entry: &mut Value) {
    let fix = "set one of nodeId (one slice), multisliceParams and multiNodeParams (several)";
    add(entry, "", at_most_one(&["nodeId", "multisliceParams", "multiNodeParams"], fix));
    for params in ["multisliceParams", "multiNodeParams"] {
        let fix = format!("write 2 to 256 slices; for one, leave {params} out");
        add(entry, &format!("{params}.nodeCount"), rule("self >= 2 && self <= 256", &fix));
    }
    let fix = "write projects/PROJECT/locations/ZONE, or leave parent out";
    add(entry, "parent", rule("self.matches('^projects/[^/]+/locations/[^/]+$')", fix));

    node(at(entry, "node"));
}

fn node(node: &mut Value) {
    let fix = "set acceleratorType or acceleratorConfig (type and topology), not both";
    add(node, "", at_most_one(&["acceleratorType", "acceleratorConfig"], fix));
    let fix = "set networkConfig or networkConfigs, not both";
    add(node, "", at_most_one(&["networkConfig", "networkConfigs"], fix));

    let fix = "write keys that start with a lower-case letter and have up to 63 lower-case letters, digits, _ or -";
    add(node, "labels", rule("self.all(k, k.matches('^[a-z][a-z0-9_-]{0,62}$'))", fix));
    let fix = "write values of up to 63 lower-case letters, digits, _ or -";
    add(node, "labels", rule("self.all(k, self[k].matches('^[a-z0-9_-]*$'))", fix));
    let fix = "labels that start with tpuq- are the operator's proof of ownership; choose another key";
    add(node, "labels", rule("self.all(k, !k.startsWith('tpuq-'))", fix));

    let fix = "write metadata keys of 1 to 128 letters, digits, _ or -";
    add(node, "metadata", rule("self.all(k, k.matches('^[A-Za-z0-9_-]{1,128}$'))", fix));
    add(node, "metadataFrom.[].key", rule("self.matches('^[A-Za-z0-9_-]+$')", fix));
    add(
        node,
        "",
        rule_at(
            ".metadataFrom",
            "!has(self.metadata) || !has(self.metadataFrom) || self.metadataFrom.all(m, !(m.key in self.metadata))",
            "a key is in both metadata and metadataFrom; keep it in one",
        ),
    );
    let fix = "set one of configMapKeyRef and secretKeyRef";
    add(node, "metadataFrom.[]", rule("has(self.configMapKeyRef) != has(self.secretKeyRef)", fix));
    for source in ["configMapKeyRef", "secretKeyRef"] {
        let fix = "write the name of an object in this namespace";
        add(node, &format!("metadataFrom.[].{source}.name"), rule("self.matches('^[a-z0-9][a-z0-9.-]*$')", fix));
    }
}

fn complete_node(node: &mut Value) {
    let fix = "name the accelerator, such as \"acceleratorType: v6e-16\"";
    add(node, "", rule_at(".acceleratorType", "has(self.acceleratorType) || has(self.acceleratorConfig)", fix));
    let fix = "name the runtime, such as \"runtimeVersion: v2-alpha-tpuv6e\"";
    add(node, "", rule_at(".runtimeVersion", "has(self.runtimeVersion)", fix));
}

fn publish(publish: &mut Value) {
    let label = "[a-z0-9]([a-z0-9-]*[a-z0-9])?";
    let fix = "write a Kubernetes name: lower-case letters, digits, - and .";
    add(publish, "configMap.name", rule(format!("self.matches('^{label}([.]{label})*$')"), fix));
    let fix = "write a DNS label: a lower-case letter, then lower-case letters, digits and -";
    for path in ["service.name", "service.ports.[].name"] {
        add(publish, path, rule("self.matches('^[a-z]([a-z0-9-]*[a-z0-9])?$')", fix));
    }
    let distinct = "self.all(a, self.exists_one(b, a.port == b.port))";
    add(publish, "service.ports", rule(distinct, "list each port number once"));
}
