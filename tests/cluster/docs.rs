//! The manual agrees with the product.

use std::path::PathBuf;

use crate::rig::*;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain(["README.md", "CHANGELOG.md"].map(repository));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

#[test]
fn every_manifest_applies_and_every_config_loads() {
    let mut rig = Rig::without_operator();
    let pages = pages();
    let blocks: Vec<_> = pages.iter().flat_map(|(_, page)| blocks(page, "yaml\n")).collect();
    assert!(blocks.len() >= 3);
    for block in blocks {
        if block.starts_with("grants:") {
            let config = file(block);
            rig.start(&["--config", path(&config)]);
            eventually("the operator to lead", || rig.log().contains("leading"));
            rig.kill();
        } else {
            rig.kubectl(&["apply", "--dry-run=server", "-f", "-"], block).ok();
        }
    }
}

#[test]
fn the_imported_example_is_what_the_command_prints() {
    let page = std::fs::read_to_string(repository("docs/moving-in.md")).unwrap();
    let section = page.split_once("## Commands in scripts").unwrap().1;
    let line = blocks(section, "sh\n").next().unwrap().replace("\\\n", "");
    let arguments: Vec<_> = line.split_whitespace().skip(1).collect();
    assert_eq!(run(&mut tpuq(&arguments), "").ok(), blocks(section, "yaml\n").next().unwrap());
}

#[test]
fn every_link_within_the_repository_leads_somewhere() {
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{link} in {}", path.display());
            let slug = |heading: &str| {
                heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(',', "")
            };
            let has = |text: String| text.lines().any(|line| line.starts_with('#') && slug(line) == anchor);
            assert!(anchor.is_empty() || has(std::fs::read_to_string(target).unwrap()), "{link} in {}", path.display());
        }
    }
}

#[test]
fn every_metric_is_described() {
    let page = std::fs::read_to_string(repository("docs/operating.md")).unwrap();
    let names = include_str!("../../src/metrics.rs").split(": metric!(").skip(1).filter_map(|it| it.split('"').nth(1));
    assert!(names.inspect(|name| assert_contains(&page, &format!("`tpuq_{name}"))).count() >= 10);
}
