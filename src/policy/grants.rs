//! `--config`: what each namespace of a shared cluster may ask for.

use std::sync::Arc;

use serde::Deserialize;

use crate::api::{
    names::{Project, Zone},
    node::Node,
    request::{Request, Tier},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Grant {
    namespaces: Vec<String>,
    project: String,
    pub impersonate: Option<Arc<str>>,
    // A key with nothing after it must not lift the restriction, so null counts as an empty list.
    #[serde(default, deserialize_with = "listed")]
    node_service_accounts: Option<Vec<String>>,
    #[serde(default, deserialize_with = "listed")]
    reservations: Option<Vec<String>>,
    #[serde(default)]
    shared_projects: Vec<String>,
    pub allow_adoption: Option<bool>,
}

fn listed<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}

impl Config {
    /// Names the first key whose value cannot be right.
    pub fn check(&self) -> Result<(), String> {
        let each = self.grants.iter().enumerate();
        each.into_iter().try_for_each(|(index, grant)| grant.check().map_err(|why| format!("grants[{index}].{why}")))
    }

    pub fn grant(&self, namespace: &str, project: &Project) -> Option<&Grant> {
        self.grants.iter().find(|grant| {
            grant.project == project.as_str() && grant.namespaces.iter().any(|pattern| matches(pattern, namespace))
        })
    }
}

/// A `*` stands for any run of characters.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(head).is_some_and(|rest| (0..=rest.len()).any(|skip| matches(tail, &rest[skip..])))
}

impl Grant {
    fn check(&self) -> Result<(), String> {
        fn each<'a>(
            key: &str,
            all: impl IntoIterator<Item = &'a str>,
            ok: fn(&str) -> bool,
            fix: &str,
        ) -> Result<(), String> {
            all.into_iter()
                .find(|it| !ok(it))
                .map_or(Ok(()), |bad| Err(format!("{key}: {bad:?} is not valid; write {fix}")))
        }
        fn texts(list: Option<&Vec<String>>) -> impl Iterator<Item = &str> {
            list.into_iter().flatten().map(String::as_str)
        }
        fn made_of(text: &str, extra: &str) -> bool {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || extra.contains(c))
        }
        if self.namespaces.is_empty() {
            return Err("namespaces: name at least one, or \"*\" for all".into());
        }
        self.project.parse::<Project>().map_err(|why| format!("project: {why}"))?;
        let is_account = |it: &str| it.contains('@') && made_of(it, "@._-");
        let account = "an address such as tpuq@ml-research.iam.gserviceaccount.com";
        let is_reservation = |it: &str| {
            matches!(it.split('/').collect::<Vec<_>>()[..], ["projects", _, "locations", _, "reservations", _])
        };
        each(
            "namespaces",
            texts(Some(&self.namespaces)),
            |it| made_of(it, "*-"),
            "a name, or a pattern like vision-*",
        )?;
        each("impersonate", self.impersonate.as_deref(), is_account, account)?;
        each("nodeServiceAccounts", texts(self.node_service_accounts.as_ref()), is_account, account)?;
        each(
            "reservations",
            texts(self.reservations.as_ref()),
            is_reservation,
            "projects/P/locations/ZONE/reservations/NAME",
        )?;
        each("sharedProjects", texts(Some(&self.shared_projects)), |it| made_of(it, ".:-"), "a project's ID or number")
    }

    /// What the request uses that was not granted.
    pub fn refusal(&self, request: &Request, zone: &Zone) -> Option<String> {
        let node = request.node()?;
        let reservations = [
            request.tier.reservation_name.as_deref(),
            node.scheduling_config.as_ref().and_then(|config| config.reservation_name.as_deref()),
        ];
        let reserved = request.tier.named() == Some(Tier::Reserved);
        let unlisted = reservations.into_iter().flatten().filter(|_| self.reservations.is_none());
        self.account_refusal(node)
            .or_else(|| self.reservation_refusal(reservations, zone).filter(|_| reserved))
            .or_else(|| resource_paths(node).chain(unlisted).find_map(|path| self.path_refusal(path)))
    }

    fn account_refusal(&self, node: &Node) -> Option<String> {
        let email = node.service_account.as_ref().and_then(|it| it.email.as_deref()).filter(|it| !it.is_empty());
        let Some(allowed) = &self.node_service_accounts else {
            let email = email?.to_lowercase();
            let project =
                (email.split_once('@').and_then(|(_, domain)| domain.strip_suffix(".iam.gserviceaccount.com")))
                    .or(email.strip_suffix("@appspot.gserviceaccount.com"))
                    .or(email.strip_suffix("-compute@developer.gserviceaccount.com"));
            let unclear =
                || Some(format!("{email}, whose project is unclear; ask for it to be listed in nodeServiceAccounts"));
            return project.map_or_else(unclear, |project| self.project_refusal(project, &email));
        };
        let named =
            email.map_or("the project's default service account".into(), |it| format!("the service account {it}"));
        (!allowed.iter().any(|it| Some(it.as_str()) == email))
            .then(|| format!("{named}; set node.serviceAccount.email to one of [{}]", allowed.join(", ")))
    }

    fn reservation_refusal(&self, [of_request, of_node]: [Option<&str>; 2], zone: &Zone) -> Option<String> {
        let allowed = self.reservations.as_ref()?;
        // A reserved request that names no reservation takes from any.
        let any = format!("projects/{}/locations/{zone}/reservations/-", self.project);
        let barred =
            [of_request.unwrap_or(&any)].into_iter().chain(of_node).find(|it| !allowed.iter().any(|ok| ok == it))?;
        Some(format!("the reservation {barred}; set reservationName to one of [{}]", allowed.join(", ")))
    }

    fn path_refusal(&self, path: &str) -> Option<String> {
        let segments: Vec<_> = path.split('/').collect();
        let named: Vec<_> = segments.windows(2).filter(|pair| pair[0] == "projects").map(|pair| pair[1]).collect();
        let relative = segments.len() == 1 || ["global", "regions", "zones"].contains(&segments[0]);
        // If it is not plain which project a path is in, it is not plain that it was granted.
        if path.contains(['%', '\\', '?', '#']) || segments.contains(&"..") || (named.is_empty() && !relative) {
            return Some(format!("{path}, whose project is unclear; write it as projects/PROJECT/..."));
        }
        named.into_iter().find_map(|project| self.project_refusal(project, path))
    }

    fn project_refusal(&self, project: &str, what: &str) -> Option<String> {
        (project != self.project && !self.shared_projects.iter().any(|shared| shared == project))
            .then(|| format!("{what}, which is in the project {project}; ask for that to be added to sharedProjects"))
    }
}

fn resource_paths(node: &Node) -> impl Iterator<Item = &str> {
    let networks = node.network_config.iter().chain(node.network_configs.iter().flatten());
    let boot = node.boot_disk_config.iter().flat_map(|disk| {
        let key = disk.customer_encryption_key.as_ref().and_then(|key| key.kms_key_name.as_ref());
        [key, disk.source_image.as_ref(), disk.storage_pool.as_ref()]
    });
    let disks = node.data_disks.iter().flatten().map(|disk| &disk.source_disk);
    let networks = networks.flat_map(|config| [config.network.as_ref(), config.subnetwork.as_ref()]);
    networks.chain(boot).flatten().chain(disks).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn refusal(mut grant: Value, mut request: Value, node: &Value) -> Option<String> {
        (grant["namespaces"], grant["project"], grant["sharedProjects"]) = (json!(["*"]), json!("p"), json!(["host"]));
        request["tpu"] = json!({"nodeSpec": [{"node": node}]});
        from_value::<Grant>(grant).unwrap().refusal(&from_value(request).unwrap(), &"z".parse().unwrap())
    }

    #[test]
    fn every_field_that_can_name_another_project_is_fenced() {
        for (project, barred) in [("p", false), ("host", false), ("other", true), ("p/../../projects/p", true)] {
            let path = format!("https://www.googleapis.com/compute/v1/projects/{project}/global/things/x");
            let nodes = [
                json!({"networkConfig": {"network": path}}),
                json!({"networkConfigs": [{}, {"subnetwork": path}]}),
                json!({"dataDisks": [{"sourceDisk": path}]}),
                json!({"bootDiskConfig": {"sourceImage": path}}),
                json!({"bootDiskConfig": {"storagePool": path}}),
                json!({"bootDiskConfig": {"customerEncryptionKey": {"kmsKeyName": path}}}),
                json!({"schedulingConfig": {"reservationName": path}}),
                json!({"serviceAccount": {"email": format!("{project}@appspot.gserviceaccount.com")}}),
                json!({"serviceAccount": {"email": format!("{project}-compute@developer.gserviceaccount.com")}}),
                json!({"serviceAccount": {"email": format!("a@{project}.iam.gserviceaccount.com")}}),
            ];
            for node in nodes {
                assert_eq!(refusal(json!({}), json!({}), &node).is_some(), barred, "{node}");
            }
            assert_eq!(refusal(json!({}), json!({"reservationName": path}), &json!({})).is_some(), barred);
        }
        for (network, barred) in [("default", false), ("global/networks/x", false), ("other/global/networks/x", true)] {
            assert_eq!(
                refusal(json!({}), json!({}), &json!({"networkConfig": {"network": network}})).is_some(),
                barred
            );
        }
    }

    #[test]
    fn a_list_of_reservations_also_bars_every_spelling_of_any() {
        let ours = "projects/p/locations/z/reservations/ours";
        let barred = |request, node| refusal(json!({"reservations": [ours]}), request, &node).is_some();
        assert!(!barred(json!({"reservationName": ours, "guaranteed": {"reserved": true}}), json!({})));
        assert!(!barred(json!({"spot": {}}), json!({})));
        assert!(barred(json!({"reservationName": "projects/p/locations/z/reservations/-"}), json!({})));
        assert!(barred(json!({"guaranteed": {"reserved": true}}), json!({})));
        assert!(barred(json!({"provisioningModel": "RESERVATION_BOUND"}), json!({})));
        assert!(barred(json!({"reservationName": ours}), json!({"schedulingConfig": {"reservationName": "theirs"}})));
        assert!(refusal(json!({"reservations": null}), json!({"reservationName": ours}), &json!({})).is_some());
    }

    #[test]
    fn a_star_matches_any_run_of_characters() {
        assert!(matches("vision-*", "vision-a") && matches("*-dev-*", "a-dev-b") && matches("*", "a"));
        assert!(!matches("vision-*", "vision") && !matches("vision", "vision-a") && !matches("*-dev", "a-dev-b"));
    }
}
