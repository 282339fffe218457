//! What quotas tell requests apart by.

use crate::{
    api::{
        chips::Family,
        names::{Project, Zone},
        quota::ChipQuotaSpec,
        request::Tier,
    },
    policy::grants::glob_matches,
};

/// What one of Google's quotas covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaPool {
    pub project: Project,
    pub zone: Zone,
    pub family: Option<Family>,
    pub tier: Option<Tier>,
}

/// Requests of one class match the same quotas, so only the first of each class can be next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub namespace: String,
    pub pool: QuotaPool,
}

impl Class {
    /// A tier that could not be read may be any. An unknown family is none of those that a quota can list.
    pub fn matches(&self, quota: &ChipQuotaSpec) -> bool {
        let Some(wanted) = &quota.r#match else { return true };
        let QuotaPool { project, zone, family, tier } = &self.pool;
        covers_namespace(quota, &self.namespace)
            && wanted.projects.as_ref().is_none_or(|projects| projects.contains(project))
            && wanted.zones.as_ref().is_none_or(|zones| zones.contains(zone))
            && wanted.families.as_ref().is_none_or(|families| family.is_some_and(|it| families.contains(&it)))
            && wanted.tiers.as_ref().is_none_or(|tiers| tier.is_none_or(|it| tiers.contains(&it)))
    }
}

pub fn covers_namespace(quota: &ChipQuotaSpec, namespace: &str) -> bool {
    let patterns = quota.r#match.as_ref().and_then(|wanted| wanted.namespaces.as_ref());
    patterns.is_none_or(|patterns| patterns.iter().any(|pattern| glob_matches(pattern, namespace)))
}
