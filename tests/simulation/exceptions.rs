//! Where the promises end. The oracle lets nothing else pass, and each of these is a row of `docs/guarantees.md`.

use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exception {
    FalseList,
    LastSeconds,
    TwoLeaders,
    UnprovenChosenId,
    NotInManifest,
    DeadAndUnproven,
    UnreadableZone,
    UncountedRequest,
    NewQuota,
    UnreadSuccess,
}

impl World {
    /// Returns `applies`. Long runs report how many seeds needed each exception.
    pub fn excuse(&self, exception: Exception, applies: bool) -> bool {
        if applies {
            self.log(|| format!("oracle: lets it pass as {exception:?}"));
            self.exceptions.borrow_mut().insert(exception);
        }
        applies
    }
}

#[test]
fn the_manual_lists_the_exceptions_of_the_oracle_and_no_others() {
    let read = |path| std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (manual, source) = (read("docs/guarantees.md"), read("tests/simulation/exceptions.rs"));
    let variants = source.split_once("pub enum Exception {").unwrap().1.split_once('}').unwrap().0;
    let mut declared: Vec<_> = variants.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    let table = manual.split_once("## Where they end").unwrap().1.split_once("\n## ").unwrap().0;
    let mut listed: Vec<_> = table.lines().filter_map(|row| row.strip_suffix("` |")?.rsplit_once("| `")).collect();
    declared.sort_unstable();
    listed.sort_unstable_by_key(|(_, name)| *name);
    assert_eq!(listed.into_iter().map(|(_, name)| name).collect::<Vec<_>>(), declared);
}
