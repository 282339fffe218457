//! The real binary in churn, while it is killed, the API server restarts and a fifth of cloud calls go
//! wrong. `TPUQ_TEST_SOAK=OBJECTS,SECONDS` sets the size.

mod alone {
    use std::{
        collections::{BTreeMap, BTreeSet},
        process::Command,
        time::{Duration, Instant},
    };

    use serde_json::{Value, json};

    use crate::{rig::*, sets::name};

    /// A call that hangs ends after the timeout, and one that lands late does so within the settle time.
    const FLAGS: [&str; 6] = ["--poll-interval", "0.5s", "--tpu-timeout", "2s", "--settle-time", "4s"];
    const STRANGERS: [&str; 2] = ["stranger", "taken"];

    fn manifest(index: usize) -> Value {
        let (name, zone) = (format!("o{index}"), ["a", "b", ZONE][index % 3]);
        match index % 10 {
            0 => set(&name, json!({"placements": [{"zone": "a"}, {"zone": "b"}], "stagger": "0s"})),
            1 => set(&name, json!({"replicas": 2, "template": {"zone": zone}})),
            2 => qr(&name, json!({"zone": zone, "queuedResourceId": name})),
            _ => qr(&name, json!({"zone": zone})),
        }
    }

    fn restart_the_api_server() {
        let pid = std::fs::read_to_string(provided("TPUQ_TEST_STATE").join("kube-apiserver.pid")).unwrap();
        run(Command::new("bash").args(["-c", &format!("kill -KILL {pid}")]), "").ok();
    }

    /// Users and Google act at random. A call of theirs that fails is simply not made.
    fn churn(rig: &Rig, objects: usize, rng: &mut fastrand::Rng, preempted: &mut BTreeSet<String>) {
        let object = manifest(rng.usize(..objects));
        let path = rig.path(text(&object["kind"]), name(&object));
        match rng.u8(..10) {
            0..=3 => drop(rig.try_apply(&object)),
            4..=6 => drop(call("DELETE", &path, "", &Value::Null)),
            7 => {
                drop(call("PATCH", &path, "application/merge-patch+json", &json!({"spec": {"replicas": rng.u8(..3)}})));
            }
            _ => {
                let ours = rig.cloud.requests().into_iter().filter(|it| !STRANGERS.contains(&text(&it["id"])));
                let Some(victim) = rng.choice(ours.collect::<Vec<_>>()) else { return };
                let [zone, id] = ["zone", "id"].map(|key| text(&victim[key]));
                let path = format!("emulator/projects/{PROJECT}/locations/{zone}/queuedResources/{id}:preempt");
                if rig.cloud.call("POST", &path, &json!({})).0 == 200 {
                    preempted.insert(id.into());
                }
            }
        }
    }

    /// The number of requests, once each is a Ready object's and each object is Ready or finished.
    fn compare(rig: &Rig) -> Result<usize, String> {
        let objects = rig.list(QR);
        let settled = |it: &&Value| {
            it["status"]["phase"] == "Ready" || it["status"].get("releaseTime").is_some() || name(it) == "clash"
        };
        if let Some(busy) = objects.iter().find(|it| !settled(it) || it["metadata"].get("deletionTimestamp").is_some())
        {
            return Err(format!("{} is {}", name(busy), busy["status"]));
        }
        let ready = || objects.iter().filter(|it| it["status"]["phase"] == "Ready");
        let sets = rig.list(SET);
        for set in &sets {
            let children = ready().filter(|it| it["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"]);
            if set["spec"]["replicas"] != children.count() {
                return Err(format!("{} is {}", name(set), set["status"]));
            }
        }
        let wanted: u64 = sets.iter().filter_map(|it| it["spec"]["replicas"].as_u64()).sum();
        if ready().filter(|it| it["metadata"].get("ownerReferences").is_some()).count() as u64 != wanted {
            return Err("a child has outlived its set".into());
        }
        let cluster: BTreeMap<_, _> =
            ready().map(|it| (cloud_id(it).to_owned(), time(&it["status"]["createTime"]))).collect();
        let ours = rig.cloud.requests().into_iter().filter(|it| !STRANGERS.contains(&text(&it["id"])));
        let cloud: BTreeMap<_, _> = ours.map(|it| (text(&it["id"]).to_owned(), time(&it["createTime"]))).collect();
        let differing: BTreeSet<_> =
            cloud.keys().chain(cluster.keys()).filter(|id| cloud.get(*id) != cluster.get(*id)).collect();
        if differing.is_empty() { Ok(cloud.len()) } else { Err(format!("the two sides differ on {differing:?}")) }
    }

    #[test]
    fn after_churn_and_faults_the_cloud_equals_the_cluster() {
        let size = std::env::var("TPUQ_TEST_SOAK").unwrap_or_else(|_| "30,25".into());
        let (objects, seconds) = size.split_once(',').map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap())).unwrap();
        let (mut rig, mut rng) = (Rig::with(&FLAGS), fastrand::Rng::with_seed(1));
        for id in STRANGERS {
            rig.cloud.create(id, json!({}));
        }
        rig.apply(&qr("clash", json!({"queuedResourceId": "taken"})));
        let failure = json!({"error": {"code": 14, "message": "unavailable"}});
        for effect in [failure, json!("hang"), json!("loseReply"), json!({"landLate": 1.5})] {
            // Together, the four faults hit one call in five.
            rig.cloud.control("POST", "faults", json!({"probability": 0.055, "effect": effect}));
        }
        for index in 0..objects {
            rig.apply(&manifest(index));
        }

        let mut preempted = BTreeSet::new();
        let (start, length) = (Instant::now(), Duration::from_secs(seconds));
        let (mut next_kill, mut kills, mut restarted) = (start, 0, false);
        while start.elapsed() < length {
            churn(&rig, objects, &mut rng, &mut preempted);
            if Instant::now() > next_kill {
                rig.start(&FLAGS);
                (next_kill, kills) = (Instant::now() + Duration::from_millis(rng.u64(200..9000)), kills + 1);
            }
            if start.elapsed() > length / 3 && !restarted {
                restarted = true;
                restart_the_api_server();
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        rig.cloud.clear_faults();
        until("the API server", || call("GET", "/readyz", "", &Value::Null));
        let held = patiently(Duration::from_mins(4), "the cloud to equal the cluster", || compare(&rig));
        for ended in rig.list(QR).iter().filter(|it| it["status"].get("outcome").is_some()) {
            assert!(preempted.contains(cloud_id(ended)), "it ended without a cause: {}", ended["status"]);
        }

        rig.kubectl(&["delete", "qrset,qr", "--all", "--wait=false"], "").ok();
        patiently(Duration::from_mins(4), "every object to go", || {
            rig.list(QR).first().map_or(Ok(()), |it| Err(it.to_string()))
        });
        assert_eq!(rig.cloud.requests().iter().map(|it| text(&it["id"])).collect::<Vec<_>>(), STRANGERS);
        let changes = rig.cloud.changes("");
        assert_eq!(changes.iter().filter(|it| STRANGERS.contains(&text(&it["id"]))).count(), 2, "their own creates");
        assert!(held > 0 && changes.len() > objects);
        println!(
            "{objects} objects, {seconds} s, {kills} kills, {} creates and deletes, {held} requests at rest",
            changes.len() - 2
        );
    }
}
