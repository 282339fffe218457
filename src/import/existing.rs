//! `tpuq import cloud`: manifests that take up the requests that are there.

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

/// `picked` says that the user named these requests one by one.
pub fn drafts(
    requests: &[RemoteResource],
    project: &Project,
    management: Management,
    picked: bool,
    notes: &mut Notes,
) -> Result<Vec<Draft>> {
    let (mut drafts, mut marked) = (Vec::new(), 0);
    for found in requests {
        let (id, zone) = (found.id(), found.zone().with_context(|| format!("{:?} names no zone", found.name))?);
        if management == Management::Adopt {
            // The operator removes a dead request that it owns, and applying an import must change nothing.
            if found.state().is_dead() || matches!(found.state(), RequestState::Suspending | RequestState::Deleting) {
                let state = &found.state.state;
                notes.push(format!(
                    "{id} in {zone} is left out, since it is {state}; `tpuq orphans` lists dead requests"
                ));
                continue;
            }
            // An object most likely holds it, or another installation does.
            if has_a_mark(found) && !picked {
                marked += 1;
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
    if marked > 0 {
        notes.push(format!(
            "left out {marked} that tpuq made; `tpuq orphans` lists any that have no object, and --id picks one"
        ));
    }
    Ok(drafts)
}
