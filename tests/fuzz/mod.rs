//! What must hold for any input to the parsers that tpuq has of its own. `scripts/fuzz` searches for an input where it
//! does not, starting from those in `corpus/`, which the unit tests replay.

use serde_json::json;

use crate::{
    agent::report::log_tail,
    api::{script::LOG_TAIL_BYTES, time::DurationSpec},
    cloud::guest::GuestAttributes,
    import,
};

#[cfg(feature = "fuzz")]
libfuzzer_sys::fuzz_target!(|input: &str| {
    static TARGET: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| std::env::var("TPUQ_FUZZ").unwrap());
    check(&TARGET, input);
});

/// Returns whether the parser accepts the input.
fn check(target: &str, input: &str) -> bool {
    match target {
        "durations" => duration(input),
        "gcloud" => gcloud_flags(input),
        "reports" => report(input),
        _ => panic!("{target} is none of durations, gcloud and reports"),
    }
}

/// Each way to write it again means the same.
fn duration(input: &str) -> bool {
    let Ok(parsed) = input.parse::<DurationSpec>() else { return false };
    assert!(!parsed.get().is_negative());
    assert_eq!(parsed.to_string(), input);
    if let Some(tidy) = DurationSpec::tidy(parsed.get()) {
        assert_eq!(tidy.get(), parsed.get());
    }
    assert_eq!(parsed.in_seconds().to_string().parse::<jiff::SignedDuration>().unwrap(), parsed.get());
    true
}

/// The input has one argument on each line. What is accepted can be stored and read again.
fn gcloud_flags(input: &str) -> bool {
    // Such a flag would have the fuzzer read whatever file of the machine it happens to name.
    if input.contains("file") {
        return false;
    }
    let arguments: Vec<_> = ["compute", "tpus"].into_iter().chain(input.lines()).map(String::from).collect();
    let Ok(draft) = import::gcloud::draft(&arguments, &mut Vec::new()) else { return false };
    assert_eq!(draft.spec, serde_json::from_value(json!(draft.spec)).unwrap());
    true
}

/// A VM cannot put control characters, or more than the limit, into status.
fn report(input: &str) -> bool {
    let items = json!([{"namespace": "tpuq", "key": "report", "value": input}]);
    let answer = json!({"guestAttributes": [{"queryValue": {"items": items}}]});
    let Some(report) = serde_json::from_value::<GuestAttributes>(answer).unwrap().reports().pop() else { return false };
    let Some(script) = report.assignment else { return true };
    assert!(!script.note().unwrap_or_default().contains(crate::text::is_unprintable));
    assert!(script.result().is_none_or(|result| result.unwrap_or_default().len() <= 2048));
    let output = script.output();
    assert!(!output.contains(crate::text::is_unprintable));
    assert!(log_tail(&output).len() <= LOG_TAIL_BYTES);
    for time in [script.start_time, Some(report.time), script.end_time].into_iter().flatten() {
        assert_eq!(time, time.to_string().parse().unwrap());
    }
    true
}

#[test]
fn the_corpus_replays() {
    for target in ["durations", "gcloud", "reports"] {
        let files = std::fs::read_dir(format!("{}/tests/fuzz/corpus/{target}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let inputs = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
        assert!(inputs.filter(|input| check(target, input)).count() > 0, "{target} accepts none of its inputs");
    }
}
