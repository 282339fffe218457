//! Access tokens, from Application Default Credentials.

use std::time::{Duration, Instant};

use anyhow::Context;
use google_cloud_auth::credentials::{AccessTokenCredentials, Builder};
use parking_lot::Mutex;
use reqwest::Url;

use super::{
    error::{CloudError, ErrorKind},
    http::client_for,
    impersonation::Impersonation,
};
use crate::text::error_chain;

pub(super) const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Credentials that fail are loaded again, but no more often than this.
const RELOAD_PAUSE: Duration = Duration::from_secs(2);

pub struct Auth {
    impersonation: Impersonation,
    loaded: Mutex<Option<(AccessTokenCredentials, Instant)>>,
}

impl Auth {
    pub fn new(iam_endpoint: Url) -> anyhow::Result<Self> {
        let client = client_for(&iam_endpoint, true).context("--iam-endpoint: use https")?;
        Ok(Self { impersonation: Impersonation::new(client, iam_endpoint), loaded: Mutex::default() })
    }

    pub async fn token(&self, impersonate: Option<&str>) -> Result<String, CloudError> {
        let own = self.own_token().await?;
        match impersonate {
            Some(account) => self.impersonation.token(account, &own).await.inspect_err(|_| self.forget(None)),
            None => Ok(own),
        }
    }

    async fn own_token(&self) -> Result<String, CloudError> {
        match self.credentials()?.access_token().await {
            Ok(token) => Ok(token.token),
            Err(error) => {
                self.forget(None);
                Err(no_credentials(&error))
            }
        }
    }

    /// The library stops refreshing for good after an error that it takes to be permanent, and reads
    /// a key file once. Loading again picks up a corrected binding or a rotated key without a restart.
    pub fn forget(&self, impersonate: Option<&str>) {
        if let Some(account) = impersonate {
            self.impersonation.forget(account);
        }
        self.loaded.lock().take_if(|(_, since)| since.elapsed() >= RELOAD_PAUSE);
    }

    fn credentials(&self) -> Result<AccessTokenCredentials, CloudError> {
        let mut loaded = self.loaded.lock();
        if let Some((credentials, _)) = &*loaded {
            return Ok(credentials.clone());
        }
        let built = Builder::default().with_scopes([SCOPE]).build_access_token_credentials();
        let credentials = built.map_err(|error| no_credentials(&error))?;
        *loaded = Some((credentials.clone(), Instant::now()));
        Ok(credentials)
    }
}

fn no_credentials(error: &dyn std::error::Error) -> CloudError {
    CloudError::new(ErrorKind::NoCredentials, format!("No access token for Google: {}", error_chain(error)))
}
