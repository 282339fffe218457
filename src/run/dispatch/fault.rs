//! A fault that one TPU has shown, and that any other would have too. The pool remembers it after that TPU has gone.

use super::PoolInputs;
use crate::{
    api::pool::{FaultKind, PoolFault},
    run::orders::{edit_revision, setup_revision},
};

pub fn current(inputs: &PoolInputs) -> Option<PoolFault> {
    let stored = inputs.set.status.as_ref().and_then(|status| status.pool.as_ref()?.fault.as_ref());
    let stored = stored.filter(|fault| !has_passed(inputs, fault));
    let children = inputs.children.iter().filter(|child| !child.deleting);
    let shown = children.filter_map(|child| child.status.agent.as_ref()?.fault.as_ref());
    stored.into_iter().chain(shown).find(|fault| still_holds(inputs, fault)).cloned()
}

fn still_holds(inputs: &PoolInputs, fault: &PoolFault) -> bool {
    match fault.kind {
        FaultKind::SetupFailed => fault.until == setup_revision(inputs.set),
        FaultKind::PermissionDenied | FaultKind::AgentSilent => fault.until == edit_revision(inputs.set),
    }
}

/// Whether the TPU that was refused a patch has since started a script.
fn has_passed(inputs: &PoolInputs, fault: &PoolFault) -> bool {
    let Some(tpu) = inputs.children.iter().find(|child| child.name == fault.tpu) else { return false };
    fault.kind == FaultKind::PermissionDenied
        && tpu.status.agent.as_ref().is_some_and(|agent| agent.fault.is_none())
        && tpu.assignment().is_some_and(|assignment| assignment.start_time.is_some())
}
