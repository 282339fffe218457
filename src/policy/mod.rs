//! The operator's settings, as decisions see them.

pub mod grants;

use jiff::{SignedDuration, Timestamp};

use self::grants::{Config, Grant};
use crate::{
    api::{
        names::{Installation, Project},
        request::Request,
        time::after,
    },
    cloud::Location,
};

#[derive(Clone, Debug)]
pub struct Policy {
    pub installation: Installation,
    pub default_project: Option<Project>,
    /// Without it, any namespace may ask for anything in the default project.
    pub config: Option<Config>,
    /// For the projects whose grant does not say.
    pub allow_adoption: bool,
    pub poll_interval: SignedDuration,
    pub settle_time: SignedDuration,
    /// Calls of an earlier process may land for `settle_time` after this.
    pub leader_since: Timestamp,
}

impl Policy {
    /// Until then, a status may be from before this process led.
    pub fn informed_at(&self) -> Timestamp {
        after(self.leader_since, self.poll_interval * 3)
    }

    pub fn grant(&self, namespace: &str, project: &Project) -> Option<&Grant> {
        self.config.as_ref()?.grant(namespace, project)
    }

    pub fn serves(&self, namespace: &str, project: &Project) -> bool {
        match &self.config {
            Some(config) => config.grant(namespace, project).is_some(),
            None => self.default_project.as_ref() == Some(project),
        }
    }

    pub fn allows_adoption(&self, namespace: &str, project: &Project) -> bool {
        self.grant(namespace, project).and_then(|grant| grant.allow_adoption).unwrap_or(self.allow_adoption)
    }

    /// Why this request may not be made. It never bears on a request that an object already owns.
    pub fn refusal(&self, namespace: &str, location: &Location, request: &Request) -> Option<String> {
        let project = &location.project;
        if !self.serves(namespace, project) {
            return Some(format!(
                "The namespace {namespace} may not use the project {project}. Use another, or ask for a grant in the \
                 operator's --config."
            ));
        }
        let used = self.grant(namespace, project)?.refusal(request, location)?;
        Some(format!("The namespace {namespace} was not granted {used}."))
    }
}

#[cfg(test)]
impl Policy {
    /// The default settings, for the project `p`, with adoption allowed.
    pub fn for_tests(leader_since: Timestamp) -> Self {
        Self {
            installation: "sim".parse().unwrap(),
            default_project: "p".parse().ok(),
            config: None,
            allow_adoption: true,
            poll_interval: SignedDuration::from_secs(10),
            settle_time: SignedDuration::from_secs(60),
            leader_since,
        }
    }
}
