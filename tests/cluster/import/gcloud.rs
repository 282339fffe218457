use serde_json::json;

use super::{apply, assert_refused};
use crate::{
    requests::{essence, gcloud_cases},
    rig::*,
};

const CREATE: &str = "compute tpus queued-resources create";
const NODE: &str = "--zone z --node-id n --accelerator-type v6e-4 --runtime-version r";

pub fn import(flags: &[&str], arguments: &[&str]) -> Ran {
    let mut command = tpuq(&["import", "gcloud"]);
    run(command.args(flags).arg("--").args(arguments).env("CLOUDSDK_CORE_PROJECT", PROJECT), "")
}

pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

fn import_flags(flags: &str) -> Ran {
    import(&[], &words(&format!("gcloud alpha {CREATE} a {flags}")))
}

#[test]
fn real_gcloud_and_the_imported_manifest_send_the_same_request() {
    let (rig, theirs) = (Rig::new(), Cloud::start());
    let script = file("\u{feff}#!/bin/sh\r\n  echo 'a: b' # é\t \r\n\n\n");
    let tabbed = file("\n\tapt-get update\n\techo hi\n");
    let from_file = format!("--metadata-from-file=startup-script={}", path(&script));
    let from_tabbed = format!("--metadata-from-file=k={}", path(&tabbed));
    let flags = file("--labels: {a: b}\n--tags: [c, d]\n--spot:\n--metadata: {k: 'x,y=z'}\n--internal-ips: true\n");
    let flags = format!("--flags-file {} --node-id f --accelerator-type v6e-4", path(&flags));
    let everything = "--node-id=other --type v4 --topology 2X2x1 --guaranteed --min-duration 3600s --range 198.18.0.0/29 \
        --network n --subnetwork s --internal-ips --service-account a@b --scopes x,y --shielded-secure-boot \
        --data-disk source=d1,mode=read-write --data-disk=source=d2 --boot-disk kms-key=k --valid-after-duration PT1.5H \
        --labels y=no,n=0123,e=1e3,empty= --tags on,null,0x1f,1_000";
    let cases: [(&str, &[&str]); 5] = [
        (
            everything,
            &[
                "--description",
                "two words: #1",
                "--metadata",
                "^;^a=1,2;t=12:30;d=2030-01-01;m= x\n y ;q=\"'",
                &from_file,
            ],
        ),
        (
            "--node-count=3 --node-prefix p --accelerator-type V5LITEPOD-16 --reserved --valid-until-duration 1d90m",
            &[&from_tabbed, "--description=X_UNSPECIFIED"],
        ),
        (
            "--node-count 2 --accelerator-type v4-8 --reservation-host-folder 12 --valid-until-time 2099-01-01T10:00:00+02:00",
            &[],
        ),
        (
            "--node-id e --accelerator-type v6e-4 --spot --no-spot --labels a=1 --labels b=2 --valid-after-time 2098-01-01T00:00:00Z \
          --valid-until-time=2099-01-01T00:00:00.5Z",
            &[],
        ),
        (&flags, &[]),
    ];
    for (index, (plain, awkward)) in cases.into_iter().enumerate() {
        let line = format!("{CREATE} Case_{index} --zone {ZONE} --runtime-version=r --async --quiet {plain}");
        run(theirs.gcloud(&line).args(awkward), "").ok();
        let expected = theirs.changes("create").pop().unwrap();
        let sent = apply(&rig, &import(&[], &[&["gcloud"], &words(&line)[..], awkward].concat()).ok());
        for part in ["version", "project", "zone", "id", "body"] {
            assert_eq!(essence(&sent[part]), essence(&expected[part]), "{part} of {plain}");
        }
    }
}

#[test]
fn every_flag_in_gclouds_own_help_is_known() {
    for (create, at_least) in [(CREATE, 35), ("compute tpus tpu-vm create", 30)] {
        let help = run(&mut Cloud::start().gcloud(&format!("{create} --help")), "").ok();
        let is_end = |c: char| !c.is_ascii_lowercase() && c != '-';
        let mentioned = help.match_indices("--").filter_map(|(at, _)| help[at..].split(is_end).next());
        let flags: std::collections::BTreeSet<_> = mentioned.filter(|it| it.len() > 2 && *it != "--help").collect();
        assert!(flags.len() > at_least, "{flags:?}");
        for flag in flags {
            let said = import(&[], &words(&format!("gcloud alpha {create} a {flag}"))).failed();
            assert!(!said.contains("has no flag"), "{said}");
        }
    }
}

#[test]
fn the_recorded_commands_of_both_tracks_become_the_manifests_that_a_person_wrote() {
    for mut case in gcloud_cases() {
        let manifest = yaml_documents(&import(&[], &words(text(&case["command"]))).ok()).remove(0);
        case["spec"]["project"] = PROJECT.into();
        assert_eq!(manifest["spec"], case["spec"]);
    }
}

/// conda-forge's gcloud has no alpha track, so these are checked against what its source does with them.
#[test]
fn the_flags_of_the_alpha_track_reach_google() {
    let rig = Rig::new();
    let flags = "--zone z --node-count 2 --workload-type availability-optimized --type v5litepod --topology 4x4 \
        --runtime-version r --reservation mine --provisioning-model reservation_bound --autocheckpoint-enabled \
        --network-config network=a,external-ips=true --network-config subnetwork=b --boot-disk confidential-compute=True,kms-key=k";
    let node = json!({
        "acceleratorConfig": {"type": "V5LITE_POD", "topology": "4x4"}, "runtimeVersion": "r", "autocheckpointEnabled": true,
        "networkConfigs": [{"network": "a", "enableExternalIps": true}, {"subnetwork": "b"}],
        "bootDiskConfig": {"enableConfidentialCompute": true, "customerEncryptionKey": {"kmsKeyName": "k"}},
    });
    let (parent, slices) =
        (format!("projects/{PROJECT}/locations/z"), json!({"nodeCount": 2, "workloadType": "AVAILABILITY_OPTIMIZED"}));
    let expected = json!({
        "provisioningModel": "RESERVATION_BOUND", "reservationName": format!("{parent}/reservations/mine"),
        "tpu": {"nodeSpec": [{"parent": parent, "node": node, "multiNodeParams": slices}]},
    });
    assert_eq!(essence(&apply(&rig, &import_flags(flags).ok())["body"]), expected);
    let any = yaml_documents(&import_flags(&format!("{NODE} --reserved")).ok()).remove(0);
    assert_eq!(any["spec"]["guaranteed"], json!({"reserved": true}));
}

#[test]
fn the_manifest_reads_as_a_person_would_write_it() {
    let script = file("#!/bin/sh\necho hello\n");
    let line = format!(
        "gcloud {CREATE} a {NODE} --spot --valid-until-duration 21600s --metadata-from-file startup-script={}",
        path(&script)
    );
    let ran = import(&["--set"], &words(&line));
    assert_contains(&ran.stderr, "cannot carry over the name n");
    let manifests = ran.ok();
    assert_eq!(manifests, include_str!("../fixtures/imported.yaml"));
    let sent = apply(&Rig::new(), &manifests);
    assert_eq!(sent["body"]["tpu"]["nodeSpec"][0]["node"]["metadata"]["startup-script"], "#!/bin/sh\necho hello\n");
}

#[test]
fn a_window_of_durations_is_fixed_from_now_and_says_so() {
    let ran = import_flags(&format!("{NODE} --valid-after-duration 1h --valid-until-time +3h"));
    assert_contains(&ran.stderr, "counted from now");
    let for_a_set = import(&["--set"], &words(&format!("{CREATE} a {NODE} --valid-until-time +3h")));
    assert_contains(&for_a_set.stderr, "the set stops asking");
    let interval = yaml_documents(&ran.ok())[0]["spec"]["queueingPolicy"]["validInterval"].clone();
    let (start, end) = (time(&interval["startTime"]), time(&interval["endTime"]));
    assert_eq!(end.duration_since(start).as_secs(), 7200);
    assert!((3500..=3600).contains(&start.duration_since(jiff::Timestamp::now()).as_secs()));
}

#[test]
fn what_would_not_apply_is_refused_with_its_cause() {
    let numeric = file("--metadata: {version: 1.10}");
    let (large, binary, negative) = (file("x".repeat(262_145)), file([0xff, 0xfe, 0]), file("--spot: false"));
    let cases = [
        ("--preemptible".into(), "no flag --preemptible; did you mean --spot?"),
        ("--set".into(), "before the --"),
        (format!("--flags-file {}", path(&numeric)), "\"version\" in --metadata in quotes"),
        ("--sopt=secret".into(), "no flag --sopt; did you mean --spot?"),
        ("--no-network".into(), "no flag --no-network"),
        ("--network --spot".into(), "--network needs a value"),
        ("--spot=false".into(), "--spot"),
        ("stray".into(), "several IDs"),
        ("--spot --guaranteed".into(), "different tiers"),
        ("--provisioning-model cheap".into(), "FLEX_START"),
        ("--node-count 2".into(), "--node-count"),
        ("--labels Team=a".into(), "lower-case"),
        ("--metadata a=1,2".into(), "another separator"),
        ("--data-disk source=d,mode=rw".into(), "mode=read-write"),
        ("--data-disk disk=d".into(), "no key \"disk\""),
        ("--valid-until-duration 90".into(), "such as 1d2h"),
        ("--valid-until-time 2030-01-01T10:00".into(), "with its offset"),
        (
            "--valid-after-time 2099-01-02T00:00:00Z --valid-until-time 2099-01-01T00:00:00Z".into(),
            "later than startTime",
        ),
        (format!("--description {}", "x".repeat(513)), "the most is 512"),
        ("--metadata-from-file k=/no/such/file".into(), "cannot read /no/such/file"),
        (format!("--metadata-from-file k={}", path(&large)), "256 KiB"),
        (format!("--metadata-from-file k={}", path(&binary)), "not UTF-8"),
        (format!("--flags-file {}", path(&negative)), "takes \"--spot: false\" for true"),
        ("--metadata k=v --metadata-from-file k=/dev/null".into(), "keep it in one"),
    ];
    for (flags, why) in cases {
        let flags: String = flags;
        assert_refused(&import_flags(&format!("{NODE} {flags}")), why);
    }
    assert_refused(&import_flags("--zone z --node-id n --accelerator-type v6e-4"), "--runtime-version");
    assert_refused(&import_flags(&NODE.replace("--node-id n", "--node-count 0")), "2 slices or more");
    assert_refused(&import_flags(&NODE.replace("--zone z", "")), "add --zone");
    assert_refused(&import_flags("--zone z --runtime-version r"), "add --accelerator-type");
    for other in ["compute tpus create a", "compute tpus tpu-vm delete a", "compute instances create a"] {
        assert_refused(&import(&[], &words(&format!("gcloud {other} {NODE}"))), "only `gcloud");
    }
}
