//! A VM's metadata server over HTTP.

use axum::{
    Router,
    body::Bytes,
    extract::Query,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde::Deserialize;

use crate::emulator::{
    later,
    metadata::VmId,
    server::{SharedEmulator, pause},
};

/// How soon a call that waits for a change is answered after one.
const WATCH_SECONDS: f64 = 0.02;

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetadataQuery {
    recursive: String,
    wait_for_change: String,
    last_etag: Option<String>,
    timeout_sec: Option<f64>,
}

pub fn metadata_router(emulator: SharedEmulator, id: VmId, boot: Timestamp) -> Router {
    Router::new().fallback(
        async move |method: Method, uri: Uri, Query(query): Query<MetadataQuery>, headers: HeaderMap, body: Bytes| {
            if headers.get("Metadata-Flavor").is_none_or(|flavor| flavor != "Google") {
                return reply(403, "The header Metadata-Flavor: Google is missing".into());
            }
            let path = uri.path().strip_prefix("/computeMetadata/v1/instance/").unwrap_or_default();
            if path == "attributes/" && !query.recursive.eq_ignore_ascii_case("true") {
                return reply(400, "The emulator lists attributes only with recursive=true".into());
            }
            if path.starts_with("guest-attributes/") {
                let delay = emulator.lock().settings.guest.delay_seconds;
                pause(delay).await;
            }
            let is_attribute = path.starts_with("attributes/");
            if is_attribute && query.wait_for_change.eq_ignore_ascii_case("true") {
                wait_for_change(&emulator, &id, query).await;
            }
            let (mut emulator, now) = (emulator.lock(), Timestamp::now());
            let (status, text) = emulator.answer_metadata((&id, boot), method.as_str(), path, &body, now);
            match emulator.attributes_etag(&id, now) {
                Some(etag) if is_attribute => ([("ETag", etag)], reply(status, text)).into_response(),
                _ => reply(status, text),
            }
        },
    )
}

/// Without `last_etag` it waits for the next change. After its timeout the call gets the values as they are.
async fn wait_for_change(emulator: &SharedEmulator, id: &VmId, query: MetadataQuery) {
    let etag = || emulator.lock().attributes_etag(id, Timestamp::now());
    let deadline = query.timeout_sec.map_or(Timestamp::MAX, |seconds| later(Timestamp::now(), seconds));
    let Some(last) = query.last_etag.or_else(etag) else { return };
    while etag().as_ref() == Some(&last) && Timestamp::now() < deadline {
        pause(WATCH_SECONDS).await;
    }
}

fn reply(status: u16, text: String) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [("Metadata-Flavor", "Google")], text).into_response()
}
