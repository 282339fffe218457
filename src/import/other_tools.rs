//! Recognises files that describe a TPU in some other tool's language.

use std::path::Path;

const USE_IMPORT_CLOUD: &str =
    "which tpuq does not read; use `tpuq import cloud` to adopt the queued resources that it made";

/// What the file seems to be, and what to do instead. Call this only for a file that holds no request, since a
/// request may mention these words in a script.
pub fn explain(path: &Path, text: &str) -> Option<String> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_extension = |extensions: &[&str]| name.split('.').skip(1).any(|part| extensions.contains(&part));
    let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));

    if name.starts_with("pulumi.")
        || mentions(&["gcp:tpu", "urn:pulumi:", "V2QueuedResource", "@pulumi/", "pulumi_gcp"])
    {
        return Some(format!(
            "it is a Pulumi file, {USE_IMPORT_CLOUD}; then run `pulumi state delete`, so that Pulumi lets go of them"
        ));
    }
    if has_extension(&["tf", "tofu", "tfstate", "tfvars"]) || mentions(&["google_tpu_", "\"terraform_version\""]) {
        return Some(format!(
            "it is a Terraform file, {USE_IMPORT_CLOUD}; then run `terraform state rm`, so that Terraform lets go of them"
        ));
    }
    if has_extension(&["sh", "bash"])
        || ["#!", "gcloud ", "curl "].iter().any(|start| text.trim_start().starts_with(start))
    {
        return Some(
            "it is a shell script; put `tpuq import gcloud --` in front of a gcloud command, or save the body of a \
             curl command as a file of its own"
                .into(),
        );
    }
    None
}
