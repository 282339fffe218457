//! Google's parser accepts more than strict JSON, and its own guide relies on that.

use serde_json::{Value, json};

use super::{
    assert_refused,
    file::{body, import, spec_of},
};
use crate::rig::*;

/// A body in the style of a curl command, with these extra fields in the request and in its node.
fn curl_body(request: &str, node: &str) -> String {
    format!(
        "{{
            'tpu': {{
                'node_spec': {{
                    'parent': 'projects/p/locations/z',
                    'node': {{'accelerator_type': 'v6e-8', 'runtime_version': 'r', {node}}},
                }}
            }},
            {request}
        }}"
    )
}

fn node_of(spec: &Value) -> &Value {
    &spec["tpu"]["nodeSpec"][0]["node"]
}

#[test]
fn single_quotes_trailing_commas_and_one_value_for_a_list_are_read() {
    let node = r"tags: 'ssh', 'data_disks': {'source_disk': 'd'}, 'metadata': {'startup-script': 'a\n\'b\' \\ \u00e9'}";
    let input = curl_body("'spot': {},", node);
    let expected = json!({
        "acceleratorType": "v6e-8", "runtimeVersion": "r", "tags": ["ssh"], "dataDisks": [{"sourceDisk": "d"}],
        "metadata": {"startup-script": "a\n'b' \\ é"},
    });
    for input in [input.clone(), input.replace('\n', ""), input.replace('\n', "\r\n"), format!("// trainer\n{input}")] {
        let spec = spec_of(import(&[], input));
        assert_eq!((&spec["spot"], node_of(&spec)), (&json!({}), &expected));
    }
}

#[test]
fn a_line_break_inside_a_string_is_refused_and_not_joined() {
    let input = curl_body("'spot': {}", "'metadata': {'startup-script': '#!/bin/sh\nreboot'}");
    assert_refused(&import(&[], &input), "not valid JSON");
    assert_refused(&import(&[], input.replace('\'', "\"")), "line 5");
}

#[test]
fn durations_and_times_may_be_messages_or_text() {
    let time = "2099-01-01T00:00:00Z";
    let cases = [
        ("'valid_until_duration': {'seconds': 5400}", json!({"validUntilDuration": "1h30m"})),
        ("'valid_after_duration': {'seconds': '3', 'nanos': 500000000}", json!({"validAfterDuration": "3.5s"})),
        ("'valid_until_time': '2099-01-01 02:00:00+0200'", json!({"validUntilTime": time})),
        ("'valid_until_time': '2099-01-01T02:00:00+02:00'", json!({"validUntilTime": "2099-01-01T02:00:00+02:00"})),
        ("'valid_until_time': {'seconds': 4070908800}", json!({"validUntilTime": time})),
        ("'valid_after_time': {\n'seconds': 2099-01-01T00:00:00Z\n}", json!({"validAfterTime": time})),
        ("'valid_interval': {'end_time': {'seconds': '4070908800'}}", json!({"validInterval": {"endTime": time}})),
    ];
    for (policy, expected) in cases {
        let spec = spec_of(import(&[], curl_body(&format!("'queueing_policy': {{{policy}}}"), "")));
        assert_eq!(spec["queueingPolicy"], expected);
    }
    for bad in [json!({"minutes": 5}), json!({"seconds": -1}), json!({"seconds": 1.5}), json!({"seconds": i64::MAX})] {
        let input = body(json!({"queueingPolicy": {"validUntilDuration": bad}}));
        assert_refused(&import(&[], input), "validUntilDuration must be a duration");
    }
}

#[test]
fn booleans_numbers_and_enums_may_be_written_loosely() {
    let written_as = |public: Value, forward: Value, count: Value, mode: Value| {
        let network = json!({"enableExternalIps": public, "canIpForward": forward, "queueCount": count});
        import(&[], body(json!({"node": {"networkConfig": network, "dataDisks": [{"sourceDisk": "d", "mode": mode}]}})))
    };
    let expected = written_as(json!(true), json!(false), json!(2), json!("READ_ONLY")).ok();
    assert_eq!(written_as(json!("true"), json!("false"), json!(2.0), json!("read-only")).ok(), expected);
    assert_eq!(written_as(json!("True"), Value::Null, json!("2"), json!("2")).ok(), expected);
    assert_refused(&written_as(json!("maybe"), json!(false), json!(2), json!(2)), "enableExternalIps must be true or");
    assert_refused(&written_as(json!(true), json!(false), json!(2.5), json!(2)), "queueCount must be a whole number");
}

#[test]
fn yaml_in_flow_style_and_streams_of_json_are_read() {
    let flow = "{spot: {}, tpu: {nodeSpec: [{node: {acceleratorType: v6e-4, runtimeVersion: r}}]}}";
    assert_eq!(node_of(&spec_of(import(&["--zone", "z"], flow)))["acceleratorType"], "v6e-4");
    let [first, second] = ["a", "b"].map(|name| body(json!({"name": name})));
    for separator in ["\n", "\n---\n"] {
        assert_eq!(yaml_documents(&import(&[], format!("{first}{separator}{second}")).ok()).len(), 2);
    }
}
