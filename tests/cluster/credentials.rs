//! Each way to get a token, against a stand-in for Google's token services on loopback.

use std::{process::Command, sync::Arc};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::IntoResponse,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::*;

const ACCOUNT: &str = "tpuq@demo-project.iam.gserviceaccount.com";

/// Each request that was given a token: its path, its `Authorization` header and its body.
type Issued = Arc<Mutex<Vec<[String; 3]>>>;

pub struct Issuer {
    pub host: String,
    issued: Issued,
}

impl Issuer {
    pub fn start() -> Self {
        let issued = Issued::default();
        let router = Router::new().fallback(issue).with_state(issued.clone());
        let host = serve(router);
        Self { host, issued }
    }

    pub fn requests(&self, path: &str) -> Vec<[String; 3]> {
        self.issued.lock().iter().filter(|request| request[0].contains(path)).cloned().collect()
    }
}

async fn issue(State(issued): State<Issued>, uri: Uri, headers: HeaderMap, body: String) -> impl IntoResponse {
    let (path, mut issued) = (uri.path(), issued.lock());
    let serial = issued.len();
    let (status, reply) = if path.ends_with("/token") {
        // The library replaces a token that is this short-lived after ten seconds.
        let kind = "urn:ietf:params:oauth:token-type:access_token";
        let token = format!("secret-own-{serial}");
        (
            StatusCode::OK,
            json!({"access_token": token, "expires_in": 14, "token_type": "Bearer", "issued_token_type": kind}),
        )
    } else if path.ends_with(&format!("{ACCOUNT}:generateAccessToken")) {
        (StatusCode::OK, json!({"accessToken": format!("secret-borrowed-{serial}"), "expireTime": from_now(2)}))
    } else {
        (StatusCode::FORBIDDEN, json!({"error": {"message": "Permission 'getAccessToken' denied"}}))
    };
    let bearer = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    issued.extend(status.is_success().then(|| [path.into(), bearer.into(), body]));
    (status, [("Metadata-Flavor", "Google")], Json(reply))
}

fn start(rig: &mut Rig, tokens: &str, environment: &[(&str, &str)]) {
    rig.kill();
    rig.cloud.set(json!({"tokens": [tokens]}));
    let mut command = rig.operator_command();
    command.env_remove("TPUQ_NO_CREDENTIALS").env("RUST_LOG", "trace").env("TPUQ_IAM_ENDPOINT", "http://127.0.0.1:9");
    rig.operator = Some(Process::start(command.envs(environment.iter().copied())));
}

/// A token is replaced before it expires, without a refusal to prompt that, and none reaches the log.
fn assert_refreshes(rig: &Rig, issuer: &Issuer, path: &str) {
    rig.reach("Ready", "a", json!({}));
    let before = issuer.requests(path).len();
    eventually("a new token", || issuer.requests(path).len() > before);
    rig.delete_and_wait(QR, "a");
    let changes = rig.cloud.changes("");
    assert!(changes.iter().all(|change| change["status"] == 200));
    assert_ne!(changes[0]["token"], changes[1]["token"]);
    assert!(!rig.log().contains("secret-"));
}

#[test]
fn workload_identity_takes_tokens_from_the_metadata_server() {
    let (mut rig, issuer) = (Rig::without_operator(), Issuer::start());
    start(&mut rig, "secret-own-*", &[("GCE_METADATA_HOST", &issuer.host)]);
    assert_refreshes(&rig, &issuer, "/computeMetadata/v1/instance/service-accounts/default/token");
}

#[test]
fn federation_exchanges_the_clusters_token_as_the_chart_sets_it_up() {
    let (mut rig, issuer) = (Rig::without_operator(), Issuer::start());
    let provider = "projects/1/locations/global/workloadIdentityPools/pool/providers/cluster";
    let federation = json!({"provider": provider, "tokenUrl": format!("http://{}/v1/token", issuer.host)});
    let rendered = crate::chart::render(&json!({"credentials": {"federation": federation}}));
    let subject = file("secret-subject");
    let settings = text(&crate::chart::find(&rendered, "ConfigMap")["data"]["federation.json"]);
    let settings = file(settings.replace("/var/run/tpuq/token", path(&subject)));
    start(&mut rig, "secret-own-*", &[("GOOGLE_APPLICATION_CREDENTIALS", path(&settings))]);
    assert_refreshes(&rig, &issuer, "/v1/token");
    assert_contains(&issuer.requests("/v1/token")[0][2], "subject_token=secret-subject");
}

pub fn new_key() -> Value {
    let key = run(Command::new("openssl").args(["genrsa", "2048"]), "").ok();
    json!({"type": "service_account", "project_id": PROJECT, "private_key_id": "k", "private_key": key, "client_email": ACCOUNT})
}

#[test]
fn a_key_that_is_missing_blocks_and_one_that_is_rotated_is_picked_up() {
    let mut rig = Rig::without_operator();
    let key = file("");
    // A key signs its own tokens, which are JWTs.
    start(&mut rig, "eyJ*", &[("GOOGLE_APPLICATION_CREDENTIALS", path(&key))]);
    assert_eq!(reason(&rig.reach("Blocked", "a", json!({}))), "NoCredentials");
    std::fs::write(key.path(), new_key().to_string()).unwrap();
    rig.until_phase("a", "Ready");

    rig.cloud.set(json!({"tokens": []}));
    rig.until(QR, "a", "not synced", |it| condition(it, "Synced")["reason"] == "NoCredentials");
    let old = text(&rig.cloud.changes("create")[0]["token"]).to_owned();
    let mut rotated = new_key();
    rotated["private_key_id"] = "a-new-key".into();
    std::fs::write(key.path(), rotated.to_string()).unwrap();
    // The header of a JWT names its key: only "kid":"a-new-key" is admitted from here on.
    rig.cloud.set(json!({"tokens": ["eyJhbGciOiJSUzI1NiIsInR5cCI6IkpXVCIsImtpZCI6ImEtbmV3LWtleSJ9*"]}));
    rig.delete_and_wait(QR, "a");
    assert!(!rig.log().contains(&old) && !rig.log().contains("PRIVATE KEY"));
}

#[test]
fn no_credentials_at_all_is_a_condition_and_not_a_crash() {
    let mut rig = Rig::without_operator();
    start(&mut rig, "*", &[("TPUQ_TPU_TIMEOUT", "2s"), ("RUST_LOG", "info")]);
    assert_contains(message(&rig.reach("Blocked", "a", json!({}))), "Google credentials");
}

#[test]
fn a_grant_impersonates_and_clean_up_still_does_once_the_grant_is_gone() {
    let (mut rig, issuer) = (Rig::without_operator(), Issuer::start());
    let grant = |project, account| json!({"namespaces": ["*"], "project": project, "impersonate": account});
    let config = file(json!({"grants": [grant(PROJECT, ACCOUNT), grant("other", "barred@other.example")]}).to_string());
    let iam = format!("http://{}", issuer.host);
    let environment =
        [("GCE_METADATA_HOST", &*issuer.host), ("TPUQ_IAM_ENDPOINT", &iam), ("TPUQ_CONFIG", path(&config))];
    start(&mut rig, "secret-borrowed-*", &environment);
    assert_refreshes(&rig, &issuer, ACCOUNT);
    assert_contains(&issuer.requests(ACCOUNT)[0][1], "Bearer secret-own-");
    assert_contains(message(&rig.reach("Blocked", "b", json!({"project": "other"}))), "serviceAccountTokenCreator");

    rig.reach("Ready", "c", json!({}));
    std::fs::write(config.path(), "grants: []").unwrap();
    start(&mut rig, "secret-borrowed-*", &environment);
    rig.delete_and_wait(QR, "c");
    assert!(rig.cloud.requests().is_empty());
}

#[test]
fn a_token_service_that_fails_for_a_while_does_not_stall_an_object() {
    let mut rig = Rig::without_operator();
    let unavailable = serve(Router::new().fallback(async || StatusCode::SERVICE_UNAVAILABLE));
    // Nothing listens on port 9, as on the metadata address in a Pod's first seconds.
    for (name, host) in [("answers", unavailable.as_str()), ("silent", "127.0.0.1:9")] {
        start(&mut rig, "*", &[("GCE_METADATA_HOST", host), ("RUST_LOG", "info")]);
        rig.apply(&qr(name, json!({})));
        let waiting = rig.until(QR, name, "seen", |it| !reason(it).is_empty());
        assert_eq!((text(&waiting["status"]["phase"]), reason(&waiting)), ("Pending", "CloudUnavailable"), "{name}");
    }
    let issuer = Issuer::start();
    let iam = format!("http://{unavailable}");
    let config =
        file(json!({"grants": [{"namespaces": ["*"], "project": PROJECT, "impersonate": ACCOUNT}]}).to_string());
    start(
        &mut rig,
        "*",
        &[("GCE_METADATA_HOST", &issuer.host), ("TPUQ_IAM_ENDPOINT", &iam), ("TPUQ_CONFIG", path(&config))],
    );
    let waiting = rig.reach("Pending", "impersonates", json!({}));
    assert!(!message(&waiting).contains("roles/"), "{}", message(&waiting));
}

#[test]
fn the_quota_project_of_the_credentials_is_sent() {
    let (mut rig, issuer) = (Rig::without_operator(), Issuer::start());
    let seen = Arc::<Mutex<Option<HeaderMap>>>::default();
    let recorded = seen.clone();
    let google = serve(Router::new().fallback(move |headers: HeaderMap| {
        *recorded.lock() = Some(headers);
        std::future::ready(StatusCode::SERVICE_UNAVAILABLE)
    }));
    let user = json!({
        "type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r",
        "token_uri": format!("http://{}/token", issuer.host), "quota_project_id": "pays-for-calls",
    });
    let (user, endpoint) = (file(user.to_string()), format!("http://{google}"));
    start(&mut rig, "*", &[("GOOGLE_APPLICATION_CREDENTIALS", path(&user)), ("TPUQ_TPU_ENDPOINT", &endpoint)]);
    rig.apply(&qr("a", json!({})));
    let headers = until("a call", || seen.lock().clone().ok_or_else(String::new));
    assert_eq!(headers["x-goog-user-project"], "pays-for-calls");
}
