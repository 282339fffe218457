//! `tpuq import cloud`: manifests that adopt or observe existing requests.

use anyhow::{Context, Error, Result};

use super::{Draft, Notes};
use crate::{
    api::{
        names::Project,
        resource::{Management, QueuedResourceSpec},
    },
    cloud::wire::{RemoteResource, RequestState},
    resource::identity::has_a_mark,
};

/// How the user chose the requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    All,
    ById,
}

pub fn drafts(
    requests: &[RemoteResource],
    project: &Project,
    management: Management,
    selection: Selection,
    notes: &mut Notes,
) -> Result<Vec<Draft>> {
    let mut drafts = Vec::new();
    let mut made_by_tpuq = 0;
    for found in requests {
        let id = found.id();
        let zone = found.zone().with_context(|| format!("{:?} names no zone", found.name))?;
        if management == Management::Adopt {
            // The operator removes a dead request that it owns, and applying an import must change nothing.
            if found.state().is_dead() || matches!(found.state(), RequestState::Suspending | RequestState::Deleting) {
                let state = &found.state.state;
                notes.push(format!(
                    "{id} in {zone} is left out, since it is {state}; `tpuq orphans` lists dead requests"
                ));
                continue;
            }
            // A request that tpuq made most likely has an object already, here or in another installation.
            if has_a_mark(found) && selection == Selection::All {
                made_by_tpuq += 1;
                continue;
            }
        }
        let spec = QueuedResourceSpec {
            project: Some(project.clone()),
            zone: Some(zone.parse().map_err(Error::msg)?),
            queued_resource_id: Some(id.parse().map_err(Error::msg)?),
            management: Some(management),
            ..QueuedResourceSpec::default()
        };
        drafts.push(Draft { title: id.into(), spec, ..Draft::default() });
    }
    if made_by_tpuq > 0 {
        notes.push(format!(
            "left out {made_by_tpuq} that tpuq made; `tpuq orphans` lists any that have no object, and --id picks one"
        ));
    }
    Ok(drafts)
}
