mod alone {
    use std::process::Command;

    use serde_json::json;

    use crate::rig::*;

    /// The garbage collector does nothing while this exists.
    struct PausedCollector;

    impl PausedCollector {
        fn new() -> Self {
            signal_the_controller_manager("STOP");
            Self
        }
    }

    impl Drop for PausedCollector {
        fn drop(&mut self) {
            signal_the_controller_manager("CONT");
        }
    }

    fn signal_the_controller_manager(signal: &str) {
        let pid = std::fs::read_to_string(provided("TPUQ_TEST_STATE").join("kube-controller-manager.pid")).unwrap();
        run(Command::new("bash").args(["-c", &format!("kill -{signal} {pid}")]), "").ok();
    }

    #[test]
    fn the_children_of_a_replaced_set_go_even_if_the_garbage_collector_misses_them() {
        let rig = Rig::new();
        rig.apply(&set("s", json!({})));
        let old = rig.next_child(0, "Ready", &[]);

        let _paused = PausedCollector::new();
        rig.delete_and_wait(SET, "s");
        assert_eq!(rig.list(QR).len(), 1, "the collector is not paused");
        rig.apply(&set("s", json!({})));
        let new = rig.next_child(0, "Ready", &[&old]);
        rig.until_only(&[&new]);
    }
}
