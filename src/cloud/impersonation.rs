//! Tokens of other service accounts, for grants that name one.
//!
//! google-cloud-auth can do this too, but only at Google's own address, where no test can follow.

use std::{collections::HashMap, sync::Arc};

use http::HeaderValue;
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;

use super::{
    auth::{QUOTA_PROJECT_HEADER, SCOPE},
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

    pub async fn token(
        &self,
        account: &str,
        own_token: &str,
        quota_project: Option<HeaderValue>,
    ) -> Result<String, CloudError> {
        let cached = self.tokens.lock().entry(account.into()).or_default().clone();
        let mut cached = cached.lock().await;
        if let Some((token, _)) = cached.as_ref().filter(|(_, stale)| Timestamp::now() < *stale) {
            return Ok(token.clone());
        }
        let issued = self.request(account, own_token, quota_project).await?;
        let now = Timestamp::now();
        *cached = Some((issued.access_token.clone(), after(now, issued.expire_time.duration_since(now) / 2)));
        Ok(issued.access_token)
    }

    pub fn forget(&self, account: &str) {
        self.tokens.lock().remove(account);
    }

    async fn request(
        &self,
        account: &str,
        own_token: &str,
        quota_project: Option<HeaderValue>,
    ) -> Result<Issued, CloudError> {
        let failure = |kind, why: &str| CloudError::new(kind, format!("Cannot impersonate {account}: {why}"));
        let unanswered = |error: reqwest::Error| failure(ErrorKind::Unavailable, &error_chain(&error.without_url()));
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            let method = format!("{account}:generateAccessToken");
            path.pop_if_empty().extend(["v1", "projects", "-", "serviceAccounts", &method]);
        }
        let mut request = self.client.post(url).bearer_auth(own_token).json(&json!({"scope": [SCOPE]}));
        if let Some(project) = quota_project {
            request = request.header(QUOTA_PROJECT_HEADER, project);
        }
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unanswered)?;
        if status.is_success() {
            // serde's message could quote the token.
            return serde_json::from_slice(&body)
                .map_err(|_| failure(ErrorKind::Unavailable, "the reply holds no token"));
        }
        let refusal = CloudError::from_http(status.as_u16(), &body);
        let why = refusal.text.trim_end_matches('.');
        Err(if refusal.is_passing() {
            failure(ErrorKind::Unavailable, why)
        } else if refusal.may_need_a_role() {
            let role = "The operator's own account needs roles/iam.serviceAccountTokenCreator on it";
            failure(ErrorKind::NoCredentials, &format!("{why}. {role}"))
        } else if refusal.needs_user_action() {
            refusal.in_context(&format!("Cannot impersonate {account}"))
        } else {
            failure(ErrorKind::NoCredentials, why)
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    access_token: String,
    expire_time: Timestamp,
}
