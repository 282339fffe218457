//! What every command has in common.

use std::process::Command;

use serde_json::json;

use crate::rig::*;

const COMMANDS: [&str; 11] = [
    "",
    "run",
    "crds",
    "emulator",
    "import",
    "import gcloud",
    "import file",
    "import cloud",
    "orphans",
    "doctor",
    "completions",
];

#[test]
fn each_command_has_an_example_and_each_flag_a_variable() {
    for command in COMMANDS {
        let help = run(tpuq(&[]).args(command.split_whitespace()).arg("--help").env("COLUMNS", "500"), "").ok();
        let example = help.split_once("\nExample").unwrap_or_else(|| panic!("{help}")).1;
        assert_contains(example, &format!("tpuq {command}"));
        let flags = help.split("\nExample").next().unwrap().lines().filter(|line| line.trim_start().starts_with("--"));
        for flag in flags.filter_map(|line| line.split_whitespace().next()) {
            assert_contains(&help, &format!("TPUQ_{}=", flag[2..].replace('-', "_").to_uppercase()));
        }
    }
    assert_eq!(run(&mut tpuq(&["--version"]), "").ok(), format!("tpuq {}\n", env!("CARGO_PKG_VERSION")));
    assert_eq!(run(&mut tpuq(&["orphan"]), "").code, Some(2));
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = run(&mut tpuq(&["completions", "bash"]), "").ok();
    let ask = "COMP_WORDS=(tpuq import cloud --ob); COMP_CWORD=3; _tpuq tpuq --ob cloud; echo \"${COMPREPLY[@]}\"";
    assert_eq!(run(&mut Command::new("bash"), format!("{script}\n{ask}")).ok(), "--observe\n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let cloud = Cloud::start();
    cloud.create("a", json!({}));
    let scope = format!("--project {PROJECT}");
    let (import, doctor) = (format!("import cloud {scope}"), format!("doctor {scope} --namespace default"));
    let orphans = format!("orphans {scope} --installation-id x --namespace default -o json");
    for line in ["--help", "--version", "crds", "completions zsh", &import, &doctor, &orphans] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = cloud.tpuq(&line.split_whitespace().collect::<Vec<_>>());
        let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(0), "{line}");
    }
}
