//! Tokens of other service accounts, for grants that name one.
//!
//! google-cloud-auth can do this too, but only at Google's own address, where no test can follow.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;

use super::{
    auth::SCOPE,
    error::{CloudError, ErrorKind},
};
use crate::{api::time::after, text::error_chain};

/// A token, and when to replace it.
type Cached = Arc<tokio::sync::Mutex<Option<(String, Timestamp)>>>;

pub struct Impersonation {
    client: reqwest::Client,
    endpoint: Url,
    tokens: Mutex<HashMap<String, Cached>>,
}

impl Impersonation {
    pub fn new(client: reqwest::Client, endpoint: Url) -> Self {
        Self { client, endpoint, tokens: Mutex::default() }
    }

    pub async fn token(&self, account: &str, own_token: &str) -> Result<String, CloudError> {
        let cached = self.tokens.lock().entry(account.into()).or_default().clone();
        let mut cached = cached.lock().await;
        if let Some((token, _)) = cached.as_ref().filter(|(_, stale)| Timestamp::now() < *stale) {
            return Ok(token.clone());
        }
        let issued = self.request(account, own_token).await.map_err(|why| {
            let role = "The operator's own account needs roles/iam.serviceAccountTokenCreator on it";
            CloudError::new(ErrorKind::NoCredentials, format!("Cannot impersonate {account}: {why}. {role}"))
        })?;
        let now = Timestamp::now();
        *cached = Some((issued.access_token.clone(), after(now, issued.expire_time.duration_since(now) / 2)));
        Ok(issued.access_token)
    }

    pub fn forget(&self, account: &str) {
        self.tokens.lock().remove(account);
    }

    async fn request(&self, account: &str, own_token: &str) -> Result<Issued, String> {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            let method = format!("{account}:generateAccessToken");
            path.pop_if_empty().extend(["v1", "projects", "-", "serviceAccounts", &method]);
        }
        let sent = self.client.post(url).bearer_auth(own_token).json(&json!({"scope": [SCOPE]})).send();
        let response = sent.await.map_err(|error| error_chain(&error.without_url()))?;
        let status = response.status();
        let body = response.bytes().await.map_err(|error| error_chain(&error.without_url()))?;
        if !status.is_success() {
            return Err(CloudError::from_http(status.as_u16(), &body).text.trim_end_matches('.').into());
        }
        // serde's message could quote the token.
        serde_json::from_slice(&body).map_err(|_| "the reply holds no token".into())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    access_token: String,
    expire_time: Timestamp,
}
