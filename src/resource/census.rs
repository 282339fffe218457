//! Lists a zone, and tells the quotas of the requests in it that bear our mark and that no object holds.

use std::sync::Arc;

use jiff::Timestamp;

use super::identity::{Mark, mark_of};
use crate::{
    admission::{
        Admission, SharedAdmission,
        claims::Claims,
        quota::{
            census::Unheld,
            class::{Class, QuotaPool},
        },
    },
    api::{
        chips::{Family, chips_in_request},
        names::Installation,
        status::Intent,
    },
    cloud::{
        Location,
        client::{Client, Transport},
        wire::RemoteResource,
        zone_cache::ZoneList,
    },
};

/// What a zone's list shows to be counted.
pub struct Uncounted {
    listed_at: Timestamp,
    ids: Vec<Intent>,
}

impl Uncounted {
    /// `None` if there are no quotas to count for.
    pub fn of(
        list: &ZoneList,
        location: &Location,
        admission: &Admission,
        installation: &Installation,
    ) -> Option<Self> {
        if !admission.quotas.has_quotas() {
            return None;
        }
        let ours = list.requests.iter().filter(|remote| mark_of(remote, installation) == Mark::Ours);
        let ids = ours.filter_map(|remote| unheld_id(&admission.claims, location, remote)).collect();
        Some(Self { listed_at: list.started, ids })
    }
}

/// A zone's list leaves out what each request asked for, so a zone with unheld requests is read once more. If that read
/// fails, the quotas have no count of the zone.
pub async fn count_unheld(
    cloud: &Client<impl Transport>,
    admission: &SharedAdmission,
    location: &Location,
    Uncounted { listed_at, ids }: Uncounted,
) {
    let inventory = if ids.is_empty() { Ok(vec![]) } else { cloud.inventory(location).await };
    let inventory = match inventory {
        Ok(inventory) => inventory,
        Err(error) => {
            tracing::warn!(%location, %error, "cannot count the zone's requests for the ChipQuotas");
            admission.with(|it| it.quotas.record_census_failure(&location.project, &location.zone, error.advice()));
            return;
        }
    };
    admission.with(|admission| {
        let mut unheld = Vec::new();
        for remote in &inventory {
            if let Some(id) = unheld_id(&admission.claims, location, remote).filter(|id| ids.contains(id)) {
                unheld.push((id, describe(location, remote, listed_at)));
            }
        }
        admission.quotas.record_census(&location.project, &location.zone, listed_at, unheld);
    });
}

/// The request's cloud ID, unless an object holds that.
pub fn unheld_id(claims: &Claims, location: &Location, remote: &RemoteResource) -> Option<Intent> {
    let queued_resource_id = remote.id().parse().ok()?;
    let id = Intent { project: location.project.clone(), zone: location.zone.clone(), queued_resource_id };
    (!claims.is_held(&id)).then_some(id)
}

fn describe(location: &Location, remote: &RemoteResource, since: Timestamp) -> Unheld {
    let spec = remote.spec.as_deref();
    let accelerator = spec.and_then(|spec| spec.accelerator.as_deref()).unwrap_or_default();
    let pool = QuotaPool {
        project: location.project.clone(),
        zone: location.zone.clone(),
        family: Family::of(accelerator),
        tier: spec.and_then(|spec| spec.tier),
    };
    let namespace = spec.and_then(|spec| spec.namespace.clone()).unwrap_or_default();
    let chips = chips_in_request(accelerator, remote.slices).unwrap_or_default();
    Unheld { class: Arc::new(Class { namespace, pool }), chips, since }
}
