//! What publishing needs to know of each kind that it writes.

use k8s_openapi::api::{
    core::v1::{ConfigMap, Endpoints, Service},
    discovery::v1::EndpointSlice,
};

use crate::{api::publish::Publish, kube::client::Kind};

pub trait Published: Kind + PartialEq + Default {
    /// Whether an old version would give out addresses that may now be someone else's.
    const HOLDS_ADDRESSES: bool = true;

    fn is_named_in(publish: &Publish) -> bool {
        publish.service.is_some()
    }

    /// Takes over the fields that we set.
    fn copy_content(&mut self, wanted: &Self);

    /// Whether someone has changed it in a way that an update cannot undo.
    fn needs_replacing(&self) -> bool {
        false
    }
}

impl Published for ConfigMap {
    fn is_named_in(publish: &Publish) -> bool {
        publish.config_map.is_some()
    }

    fn copy_content(&mut self, wanted: &Self) {
        self.data.clone_from(&wanted.data);
        self.binary_data.clone_from(&wanted.binary_data);
    }
}

impl Published for Service {
    const HOLDS_ADDRESSES: bool = false;

    fn copy_content(&mut self, wanted: &Self) {
        let spec = self.spec.get_or_insert_default();
        spec.ports = wanted.spec.as_ref().and_then(|spec| spec.ports.clone());
        // With a selector, Kubernetes would put Pods' addresses under the workers' name.
        spec.selector = None;
    }

    /// Only a Service of the type ClusterIP can be headless, and its address cannot be edited.
    fn needs_replacing(&self) -> bool {
        self.spec.as_ref().and_then(|spec| spec.cluster_ip.as_deref()) != Some("None")
    }
}

impl Published for EndpointSlice {
    fn copy_content(&mut self, wanted: &Self) {
        self.endpoints.clone_from(&wanted.endpoints);
        self.ports.clone_from(&wanted.ports);
    }
}

impl Published for Endpoints {
    fn copy_content(&mut self, wanted: &Self) {
        self.subsets.clone_from(&wanted.subsets);
    }
}
