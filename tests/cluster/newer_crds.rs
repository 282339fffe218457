//! An operator that is older than its CRDs, as after a rollback or halfway through an upgrade.

/// It changes the CRDs, so no other test runs beside it.
mod alone {
    use serde_json::{Value, json};

    use crate::rig::*;

    const NEW_FIELDS: [(&str, &str); 6] = [
        ("queuedresources", "spec/properties/tpu/properties/nodeSpec/items/properties/node"),
        ("queuedresources", "status"),
        ("queuedresources", "status/properties/intent"),
        ("queuedresourcesets", "spec"),
        ("queuedresourcesets", "status"),
        ("queuedresourcesets", "status/properties/slots/items"),
    ];

    /// While it lives, the CRDs have a string field `novel` in several places.
    struct NewerCrds;

    impl NewerCrds {
        fn install() -> Self {
            Self::patch("add");
            Self
        }

        fn patch(operation: &str) {
            for (plural, parent) in NEW_FIELDS {
                let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.tpuq.dev");
                let path = format!("/spec/versions/0/schema/openAPIV3Schema/properties/{parent}/properties/novel");
                let change = json!([{"op": operation, "path": path, "value": {"type": "string"}}]);
                call("PATCH", &crd, "application/json-patch+json", &change).unwrap();
            }
        }
    }

    impl Drop for NewerCrds {
        fn drop(&mut self) {
            Self::patch("remove");
        }
    }

    /// The API server takes a moment to serve a changed CRD.
    fn apply_when_served(rig: &Rig, object: &Value) {
        until("the new field to be served", || rig.try_apply(object));
    }

    #[test]
    fn a_spec_with_an_unknown_field_makes_no_request() {
        let (_crds, rig) = (NewerCrds::install(), Rig::new());
        apply_when_served(&rig, &qr("a", json!({"node": {"novel": "yes"}})));
        apply_when_served(&rig, &set("s", json!({"novel": "yes"})));
        assert_contains(message(&rig.until_reason("a", "Unreadable")), "tpu.nodeSpec.node.novel");
        assert_eq!(reason(&rig.set_phase("Degraded")), "Unreadable");
        rig.delete_and_wait(QR, "a");
        assert_eq!((rig.list(QR).len(), rig.cloud.changes("").len()), (0, 0));
    }

    #[test]
    fn unknown_fields_of_status_survive() {
        let (_crds, rig) = (NewerCrds::install(), Rig::new());
        rig.apply(&set("s", json!({})));
        let child = rig.next_child(0, "Ready", &[]);
        rig.set_phase("Ready");
        let fields = [
            (QR, "s-0-1", "/status/novel"),
            (QR, "s-0-1", "/status/intent/novel"),
            (SET, "s", "/status/novel"),
            (SET, "s", "/status/slots/0/novel"),
        ];
        for (kind, name, pointer) in fields {
            let change = json!([{"op": "add", "path": pointer, "value": "kept"}]);
            let path = rig.path(kind, &format!("{name}/status"));
            eventually("the new field to be stored", || {
                call("PATCH", &path, "application/json-patch+json", &change).unwrap().pointer(pointer).is_some()
            });
        }

        rig.cloud.set_node(cloud_id(&child), json!({"health": "TIMEOUT"}));
        rig.set_phase("Waiting");
        for (kind, name, pointer) in fields {
            assert_eq!(rig.get(kind, name).unwrap().pointer(pointer), Some(&json!("kept")), "{kind} {pointer}");
        }
    }
}
