//! A file that is too large, or that expands too far, is refused before it uses up memory.

use std::io::Seek;

use super::{assert_refused, file::import};
use crate::rig::*;

const MIB: u64 = 1024 * 1024;

#[test]
fn aliases_may_be_shared_widely_but_may_not_expand_without_bound() {
    let first = "- {name: r0, tpu: &tpu {nodeSpec: [{node: {acceleratorType: v6e-4, runtimeVersion: r}}]}}\n";
    let others: Vec<_> = (1..200).map(|index| format!("- {{name: r{index}, tpu: *tpu}}\n")).collect();
    assert_eq!(yaml_documents(&import(&["--zone", "z"], format!("{first}{}", others.concat())).ok()).len(), 200);

    let hundred = |alias: &str| vec![alias; 100].join(", ");
    let much_text = format!("a: &a {}\nb: &b [{}]\nc: [{}]\n", "x".repeat(10_000), hundred("*a"), hundred("*b"));
    let many_values = format!("a: &a [{}]\nb: &b [{}]\nc: [{}]\n", hundred("0"), hundred("*a"), hundred("*b"));
    for input in [much_text, many_values] {
        assert_refused(&import(&[], input), "with its aliases expanded it is over a limit");
    }
}

#[test]
fn json_that_is_too_deep_or_has_too_many_values_is_refused() {
    for key in ["\"tpu\"", "'tpu'"] {
        assert_refused(&import(&[], format!("{{{key}: {}", "[".repeat(100_000))), "more than 64 levels");
    }
    assert_refused(&import(&[], format!("{{\"tpu\": [{}0]}}", "0,".repeat(1_000_000))), "more than 1000000 keys");
}

#[test]
fn a_huge_file_is_refused_without_being_read_to_its_end() {
    let create = "import gcloud -- compute tpus tpu-vm create a --zone z --version r";
    let cases = [
        ("import file -".to_owned(), "over 64 MiB", 65 * MIB),
        (format!("{create} --metadata-from-file k=-"), "256 KiB", MIB),
        (format!("{create} --flags-file=-"), "1 MiB at most", 2 * MIB),
    ];
    for (arguments, why, most_read) in cases {
        let mut huge = tempfile::tempfile().unwrap();
        huge.set_len(500 * MIB).unwrap();
        // The copy shares the file's position, which then shows how much was read.
        let output = tpuq(&[]).args(arguments.split(' ')).stdin(huge.try_clone().unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_contains(&String::from_utf8_lossy(&output.stderr), why);
        assert!(huge.stream_position().unwrap() <= most_read, "{arguments}");
    }
}
