//! The Lease fence in `confirm`, which is the last check before each change to the cloud.
//!
//! A leader that loses its Lease starts again, so the fence matters only in the moment before that, as when a
//! paused process resumes. A test of the whole process cannot hit that moment reliably.

use std::time::{Duration, SystemTime};

use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{
    client::KubeClient,
    error::KubeError,
    leader::{LeaseDeadline, Moment},
    object_api::ObjectApi,
};
use crate::api::resource::QueuedResource;

fn stored_object() -> Value {
    let metadata = json!({"namespace": "speech", "name": "trainer", "resourceVersion": "7"});
    json!({"apiVersion": "tpuq.dev/v1alpha1", "kind": "QueuedResource", "metadata": metadata, "spec": {}})
}

/// A leader with an hour left, whose API server runs `during_read` and then answers that the object is unchanged.
async fn leader(during_read: fn(&LeaseDeadline)) -> KubeClient {
    #[allow(deprecated, reason = "it is the provider that the program uses")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let client = KubeClient::new(kube::Config::new(url.parse().unwrap())).unwrap();
    let deadline = client.lease_deadline.clone();
    deadline.set(Moment::after(Duration::from_hours(1)));
    let server = Router::new().fallback(move || {
        during_read(&deadline);
        std::future::ready(Json(stored_object()))
    });
    tokio::spawn(axum::serve(listener, server).into_future());
    client
}

async fn confirm(client: &KubeClient) -> Result<(), KubeError> {
    let object: QueuedResource = serde_json::from_value(stored_object()).unwrap();
    client.confirm(&object).await
}

#[tokio::test]
async fn an_unchanged_object_is_confirmed_only_until_the_lease_runs_out() {
    let client = leader(|_| {}).await;
    assert_eq!(confirm(&client).await, Ok(()));

    client.lease_deadline.set(Moment::now());
    assert!(confirm(&client).await.unwrap_err().to_string().contains("Lease"));
}

#[tokio::test]
async fn a_lease_that_runs_out_during_the_read_stops_the_change() {
    let client = leader(|deadline| deadline.set(Moment::now())).await;
    assert!(confirm(&client).await.unwrap_err().to_string().contains("Lease"));
}

#[tokio::test]
async fn a_lease_that_ran_out_while_the_machine_slept_stops_the_change() {
    let client = leader(|_| {}).await;
    client.lease_deadline.set(Moment { wall: SystemTime::now(), ..Moment::after(Duration::from_hours(1)) });
    assert!(confirm(&client).await.unwrap_err().to_string().contains("Lease"));
}
