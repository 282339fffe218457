//! The real transport: reqwest, with a token.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use reqwest::Url;
use tokio::{sync::Semaphore, time::timeout};

use super::{
    Location,
    auth::{Auth, QUOTA_PROJECT_HEADER},
    client::{Call, Transport, malformed},
    error::{CloudError, ErrorKind},
};
use crate::{metrics::Metrics, text::error_chain};

const LARGEST_REPLY: usize = 64 << 20;
const LARGE_REPLY: usize = 1 << 20;
/// For each method, so that one which hangs holds up no other.
const GETS_PER_ZONE: usize = 32;

pub struct Http {
    client: reqwest::Client,
    endpoint: Url,
    auth: Option<Auth>,
    timeout: Duration,
    zone_limits: Mutex<HashMap<Location, Arc<ZoneLimits>>>,
    /// Commands count nothing.
    metrics: Option<Arc<Metrics>>,
}

/// Bounds what one zone can take up, so that one that hangs or floods holds up only itself.
struct ZoneLimits {
    gets: Mutex<HashMap<&'static str, Arc<Semaphore>>>,
    large_replies: Semaphore,
}

impl Http {
    pub fn new(endpoint: Url, auth: Option<Auth>, timeout: Duration) -> anyhow::Result<Self> {
        let client = client_for(&endpoint, auth.is_some())
            .context("--tpu-endpoint: use https, or add --no-credentials for an emulator on plain HTTP")?;
        Ok(Self { client, endpoint, auth, timeout, zone_limits: Mutex::default(), metrics: None })
    }

    /// Counts calls, and gives a Pod's metadata server time to start.
    pub fn for_operator(self, metrics: Arc<Metrics>) -> Self {
        let auth = self.auth.map(|auth| auth.with_grace(self.timeout * 2));
        Self { auth, metrics: Some(metrics), ..self }
    }

    fn limits(&self, location: &Location) -> Arc<ZoneLimits> {
        let new = || Arc::new(ZoneLimits { gets: Mutex::default(), large_replies: Semaphore::new(1) });
        self.zone_limits.lock().entry(location.clone()).or_insert_with(new).clone()
    }

    fn url(&self, call: &Call<'_>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            let Location { project, zone, .. } = call.location;
            path.pop_if_empty();
            path.extend([call.version.as_str(), "projects", project.as_str(), "locations", zone.as_str()]);
            path.extend(&call.path);
        }
        url
    }

    async fn exchange(&self, call: &Call<'_>, limits: &ZoneLimits) -> Result<(u16, Vec<u8>), CloudError> {
        let impersonate = call.location.impersonate.as_deref();
        let mut request = self.client.request(call.method.clone(), self.url(call)).query(&call.query);
        if let Some(auth) = &self.auth {
            // Shorter than the call's limit, so that a token that never comes is reported as that.
            let token = timeout(self.timeout / 2, auth.token(impersonate)).await;
            request = request.bearer_auth(token.map_err(|_| auth.silence("No access token for Google came in time"))??);
            // An impersonated account has no part in the credentials' quota project.
            if impersonate.is_none()
                && let Some(project) = auth.quota_project().await
            {
                request = request.header(QUOTA_PROJECT_HEADER, project);
            }
        }
        if let Some(body) = call.body {
            request = request.json(body);
        }
        let mut response = request.send().await.map_err(failed)?;
        let status = response.status().as_u16();
        if let (401, Some(auth)) = (status, &self.auth) {
            auth.forget(impersonate);
        }
        let mut body = Vec::new();
        let mut large = None;
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > LARGEST_REPLY {
                return Err(malformed("it is longer than 64 MiB"));
            }
            if body.len() > LARGE_REPLY && large.is_none() {
                large = Some(limits.large_replies.acquire().await);
            }
            body.extend_from_slice(&chunk);
        }
        Ok((status, body))
    }
}

impl Transport for Http {
    async fn send(&self, call: Call<'_>) -> Result<(u16, Vec<u8>), CloudError> {
        let limits = self.limits(call.location);
        // A change never waits here: the object was read just now to check that it is still wanted.
        // Nor does a list, on which the whole zone depends.
        let _slot = if call.method == http::Method::GET && call.path.len() > 1 {
            let gets =
                limits.gets.lock().entry(call.name).or_insert_with(|| Semaphore::new(GETS_PER_ZONE).into()).clone();
            Some(gets.acquire_owned().await)
        } else {
            None
        };
        let late = || CloudError::new(ErrorKind::Unclear, format!("Google did not answer within {:?}", self.timeout));
        let result =
            Box::pin(timeout(self.timeout, self.exchange(&call, &limits))).await.unwrap_or_else(|_| Err(late()));
        let code = result.as_ref().map_or_else(|_| "none".into(), |(status, _)| status.to_string());
        tracing::debug!(method = call.name, location = %call.location, code, "cloud call");
        if let Some(metrics) = &self.metrics {
            metrics.cloud_calls.get_or_create(&vec![("method", call.name.into()), ("code", code)]).inc();
        }
        result
    }
}

/// A client for one endpoint. It refuses to carry a token in the clear beyond this machine.
pub(super) fn client_for(endpoint: &Url, sends_token: bool) -> anyhow::Result<reqwest::Client> {
    ensure!(matches!(endpoint.scheme(), "http" | "https"), "{endpoint} is not an HTTP URL");
    let host = endpoint.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    ensure!(
        !sends_token || loopback || endpoint.scheme() == "https",
        "{endpoint} would carry an access token unencrypted"
    );
    let builder = reqwest::Client::builder()
        .user_agent(concat!("tpuq/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        // Each keeps the buffer of its longest reply.
        .pool_max_idle_per_host(32)
        .connect_timeout(Duration::from_secs(10));
    Ok(if loopback { builder.no_proxy() } else { builder }.build()?)
}

fn failed(error: reqwest::Error) -> CloudError {
    let kind = if error.is_connect() { ErrorKind::Unavailable } else { ErrorKind::Unclear };
    // The URL holds the requestId, which would make each repeat of the error look new.
    CloudError::new(kind, format!("The call to the Cloud TPU API failed: {}", error_chain(&error.without_url())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_travels_in_the_clear_only_to_loopback() {
        crate::process::install_tls();
        let allowed = |url: &str, token| client_for(&url.parse().unwrap(), token).is_ok();
        for url in ["http://127.0.0.1:1", "http://[::1]:1", "http://localhost:1", "https://tpu.example"] {
            assert!(allowed(url, true), "{url}");
        }
        for url in ["http://tpu.example", "http://127.0.0.1.example", "http://localhost@tpu.example"] {
            assert!(!allowed(url, true), "{url}");
            assert!(allowed(url, false), "{url}");
        }
    }
}
