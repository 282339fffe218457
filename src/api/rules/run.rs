//! The rules of `run`, in a `QueuedResource` and in a template, and of the variables that a sweep adds to it.

use serde_json::Value;

use super::{add_rule, key_ref_rules, metadata_size, rule, rule_at, schema_at};

const VARIABLE_NAME: &str = "^[A-Za-z_][A-Za-z0-9_]*$";
const NAME_FIX: &str = "write a name that a shell can take: a letter or _, then letters, digits and _";
const RESERVED_FIX: &str = "names that start with TPUQ_ are set by tpuq; choose another";

/// For the spec that holds `run`.
pub fn run_rules(spec: &mut Value) {
    let run = schema_at(spec, "run");
    let fix = "set one of script and scriptFrom";
    add_rule(run, "", rule("has(self.script) != has(self.scriptFrom)", fix));
    add_rule(run, "script", rule("self.matches('[^[:space:]]')", "the script is empty; write the commands to run"));
    let fix = "Google takes 256 KiB for a script; put it in a bucket, and have a short script fetch it";
    add_rule(run, "script", rule("size(bytes(self)) <= 262144", fix));
    key_ref_rules(schema_at(run, "scriptFrom"), &["configMapKeyRef"]);
    variable_rules(run);

    for (test, fix) in node_conflicts() {
        let holds = format!("!has(self.tpu) || self.tpu.nodeSpec.all(s, {})", test.replace("NODE", "s.node"));
        add_rule(spec, "", rule_at(".run", format!("!has(self.run) || {holds}"), fix));
    }
    // Base64 adds a third to the variables. The rest of Google's 512 KiB is for the wrapper and a sweep's parameters.
    let metadata = format!("(has(self.tpu) ? self.tpu.nodeSpec.map(s, {}).sum() : 0)", metadata_size("s.node"));
    let size = format!("{} + {} * 4 / 3 + {metadata}", script_size("self.run"), variables_size("self.run"));
    let fix = "Google takes 512 KiB of metadata in all, which the script and its variables travel in; put large \
               values in a bucket, and pass their URLs";
    add_rule(spec, "", rule_at(".run", format!("!has(self.run) || {size} <= 480000"), fix));
}

fn variable_rules(run: &mut Value) {
    add_rule(run, "env", rule("self.all(a, self.exists_one(b, a.name == b.name))", "list each name once"));
    let fix = "variables may have 150,000 bytes in all; put large values in a bucket, and pass their URLs";
    let bytes = "self.map(e, size(e.name) + (has(e.value) ? size(bytes(e.value)) : 0)).sum()";
    add_rule(run, "env", rule(format!("{bytes} <= 150000"), fix));

    let variable = schema_at(run, "env.[]");
    add_rule(variable, "name", rule(format!("self.matches('{VARIABLE_NAME}')"), NAME_FIX));
    add_rule(variable, "name", rule("!self.startsWith('TPUQ_')", RESERVED_FIX));
    add_rule(variable, "", rule("!has(self.value) || !has(self.valueFrom)", "set value or valueFrom, not both"));
    let fix = "set one of configMapKeyRef and secretKeyRef";
    add_rule(variable, "valueFrom", rule("has(self.configMapKeyRef) != has(self.secretKeyRef)", fix));
    key_ref_rules(schema_at(variable, "valueFrom"), &["configMapKeyRef", "secretKeyRef"]);
}

/// For the spec of a set.
pub fn sweep_rules(spec: &mut Value) {
    let entry = schema_at(spec, "parameters.[]");
    entry["maxProperties"] = 32.into();
    entry["additionalProperties"]["maxLength"] = 4096.into();
    add_rule(entry, "", rule(format!("self.all(k, size(k) <= 128 && k.matches('{VARIABLE_NAME}'))"), NAME_FIX));
    add_rule(entry, "", rule("self.all(k, !k.startsWith('TPUQ_'))", RESERVED_FIX));
    let fix = "an entry's values may have 4,096 characters in all; put large values in a bucket, and pass their URLs";
    add_rule(entry, "", rule("self.map(k, size(self[k])).sum() <= 4096", fix));

    let has_run = "has(self.template.spec.run)";
    let fix = "parameters are variables for a script; add template.spec.run, or write replicas instead";
    add_rule(spec, "", rule_at(".parameters", format!("!has(self.parameters) || {has_run}"), fix));
    let fix = "there is one replica for each entry of parameters; leave replicas out, and edit that list instead";
    add_rule(spec, "", rule_at(".replicas", "!has(self.parameters) || self.replicas == 1", fix));
    let fix = "runFailures counts the failures of a script; add template.spec.run, or leave it out";
    let counts_failures = "(has(self.requeue) && has(self.requeue.runFailures))";
    add_rule(spec, "", rule_at(".requeue.runFailures", format!("!{counts_failures} || {has_run}"), fix));
    let fix = "a run that succeeded is never repeated, and requeue.runFailures repeats one that failed; leave \
               Succeeded and RunFailed out";
    add_rule(spec, "requeue.when", rule("!('Succeeded' in self || 'RunFailed' in self)", fix));

    for (test, fix) in node_conflicts() {
        let holds = format!("self.placements.all(p, !has(p.node) || {})", test.replace("NODE", "p.node"));
        add_rule(spec, "", rule_at(".placements", format!("!{has_run} || !has(self.placements) || {holds}"), fix));
    }
}

/// What a node must not have beside `run`: a test in which `NODE` stands for the node, and the fix.
fn node_conflicts() -> [(String, &'static str); 3] {
    let no_key = |test: &str| {
        format!(
            "((!has(NODE.metadata) || !NODE.metadata.exists(k, {})) \
             && (!has(NODE.metadataFrom) || !NODE.metadataFrom.exists(m, {})))",
            test.replace("KEY", "k"),
            test.replace("KEY", "m.key"),
        )
    };
    [
        (
            no_key("KEY == 'startup-script' || KEY == 'startup-script-url'"),
            "run is sent as the start-up script, and a node has only one; move those commands into run.script",
        ),
        (
            no_key("KEY.startsWith('tpuq-run-')"),
            "metadata keys that start with tpuq-run- carry the run; choose another",
        ),
        (
            "(!has(NODE.autocheckpointEnabled) || !NODE.autocheckpointEnabled)".into(),
            "under autocheckpointEnabled an unfinished trainer exits with 0, which would count as success; leave it \
             out, and have the script save checkpoints",
        ),
    ]
}

/// A CEL expression for the characters in the script and the variables of the run at this path, if there is one.
pub fn run_size(run: &str) -> String {
    format!("(has({run}) ? {} + {} : 0)", script_size(run), variables_size(run))
}

fn script_size(run: &str) -> String {
    format!("(has({run}.script) ? size({run}.script) : 0)")
}

fn variables_size(run: &str) -> String {
    format!("(has({run}.env) ? {run}.env.map(e, size(e.name) + (has(e.value) ? size(e.value) : 0)).sum() : 0)")
}
