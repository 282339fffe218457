//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use kube::{Api, api::ListParams};

use crate::{
    api::resource::QueuedResource,
    kube::{
        cache::Cache,
        client::{KubeClient, scopes, with_timeout},
    },
    metrics::METRICS,
};

/// The controller's loop turns every few seconds, even with nothing to do.
const STUCK_AFTER: Duration = Duration::from_mins(2);

pub struct Probes {
    pub kube: KubeClient,
    pub namespaces: Vec<String>,
    pub cache: Cache<QueuedResource>,
    /// Set once this process leads. It updates the metrics that depend on the time.
    pub leading: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

pub async fn serve(listener: tokio::net::TcpListener, probes: Arc<Probes>) -> std::io::Result<()> {
    let router =
        Router::new().route("/metrics", get(metrics)).route("/healthz", get(alive)).route("/readyz", get(ready));
    axum::serve(listener, router.with_state(probes)).await
}

async fn metrics(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    if let Some(refresh) = probes.leading.get() {
        refresh();
    }
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.encode())
}

/// Fails only for what a restart cures. An outage of Google or of the API server is not that.
async fn alive(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    match probes.cache.idle_for() {
        Some(idle) if idle > STUCK_AFTER => (StatusCode::INTERNAL_SERVER_ERROR, "the controller is stuck\n"),
        _ => (StatusCode::OK, "ok\n"),
    }
}

/// Whether this process could do its job, as leader or after a fail-over.
async fn ready(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let apis: Vec<Api<QueuedResource>> = scopes(&probes.namespaces).map(|it| probes.kube.scoped(it)).collect();
    let mut verdict = Ok(());
    // One is enough: a listed namespace that has been deleted must not stop a roll-out.
    for api in apis {
        verdict = with_timeout(api.list_metadata(&ListParams::default().limit(1))).await.map(drop);
        if verdict.is_ok() {
            break;
        }
    }
    match (verdict, probes.leading.get()) {
        (Err(error), _) => (StatusCode::SERVICE_UNAVAILABLE, format!("cannot list QueuedResources: {error}\n")),
        (Ok(()), None) => (StatusCode::OK, "standing by\n".into()),
        (Ok(()), Some(_)) if probes.cache.is_loaded() => (StatusCode::OK, "leading\n".into()),
        (Ok(()), Some(_)) => (StatusCode::SERVICE_UNAVAILABLE, "loading the objects\n".into()),
    }
}
