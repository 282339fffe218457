//! Access tokens, from Application Default Credentials.

use std::{
    error::Error,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::Context;
use google_cloud_auth::{
    credentials::{AccessTokenCredentials, Builder, CacheableResource, CredentialsProvider},
    errors::CredentialsError,
};
use http::HeaderValue;
use parking_lot::Mutex;
use reqwest::Url;

use super::{
    error::{CloudError, ErrorKind},
    http::client_for,
    impersonation::Impersonation,
};
use crate::text::error_chain;

pub(super) const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
pub(super) const QUOTA_PROJECT_HEADER: &str = "x-goog-user-project";
/// Credentials that fail are loaded again, but no more often than this.
const RELOAD_PAUSE: Duration = Duration::from_secs(2);

pub struct Auth {
    impersonation: Impersonation,
    loaded: Mutex<Option<(AccessTokenCredentials, Instant)>>,
    has_had_a_token: AtomicBool,
    /// How long a token service that has never answered counts as still starting.
    grace: Duration,
    first_silence: Mutex<Option<Instant>>,
}

impl Auth {
    pub fn new(iam_endpoint: Url) -> anyhow::Result<Self> {
        let client = client_for(&iam_endpoint, true).context("--iam-endpoint: use https")?;
        Ok(Self {
            impersonation: Impersonation::new(client, iam_endpoint),
            loaded: Mutex::default(),
            has_had_a_token: AtomicBool::new(false),
            grace: Duration::ZERO,
            first_silence: Mutex::default(),
        })
    }

    /// GKE's metadata server does not answer in a Pod's first seconds, which looks just like having no credentials.
    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    pub async fn token(&self, impersonate: Option<&str>) -> Result<String, CloudError> {
        let own = self.own_token().await?;
        let Some(account) = impersonate else { return Ok(own) };
        let borrowed = self.impersonation.token(account, &own, self.quota_project().await).await;
        borrowed.inspect_err(|_| self.forget(None))
    }

    /// The project that calls with the credentials' own token count against, if they name one.
    pub async fn quota_project(&self) -> Option<HeaderValue> {
        match self.credentials().ok()?.headers(http::Extensions::new()).await.ok()? {
            CacheableResource::New { mut data, .. } => data.remove(QUOTA_PROJECT_HEADER),
            CacheableResource::NotModified => None,
        }
    }

    /// The error for a token service that cannot be reached, or does not answer.
    pub fn silence(&self, text: &str) -> CloudError {
        let since = *self.first_silence.lock().get_or_insert_with(Instant::now);
        let is_passing = self.has_had_a_token.load(Ordering::Relaxed) || since.elapsed() < self.grace;
        CloudError::new(if is_passing { ErrorKind::Unavailable } else { ErrorKind::NoCredentials }, text)
    }

    /// The library stops refreshing for good after an error that it takes to be permanent, and reads
    /// a key file once. Loading again picks up a corrected binding or a rotated key without a restart.
    pub fn forget(&self, impersonate: Option<&str>) {
        if let Some(account) = impersonate {
            self.impersonation.forget(account);
        }
        self.loaded.lock().take_if(|(_, since)| since.elapsed() >= RELOAD_PAUSE);
    }

    async fn own_token(&self) -> Result<String, CloudError> {
        match self.credentials()?.access_token().await {
            Ok(token) => {
                self.has_had_a_token.store(true, Ordering::Relaxed);
                Ok(token.token)
            }
            Err(error) => {
                self.forget(None);
                Err(self.classify(&error))
            }
        }
    }

    fn classify(&self, error: &CredentialsError) -> CloudError {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        let unanswered =
            causes.any(|cause| cause.downcast_ref::<reqwest::Error>().is_some_and(|it| it.status().is_none()));
        if unanswered {
            self.silence(&describe(error))
        } else if error.is_transient() {
            CloudError::new(ErrorKind::Unavailable, describe(error))
        } else {
            CloudError::new(ErrorKind::NoCredentials, describe(error))
        }
    }

    fn credentials(&self) -> Result<AccessTokenCredentials, CloudError> {
        let mut loaded = self.loaded.lock();
        if let Some((credentials, _)) = &*loaded {
            return Ok(credentials.clone());
        }
        let built = Builder::default().with_scopes([SCOPE]).build_access_token_credentials();
        let credentials = built.map_err(|error| CloudError::new(ErrorKind::NoCredentials, describe(&error)))?;
        *loaded = Some((credentials.clone(), Instant::now()));
        Ok(credentials)
    }
}

fn describe(error: &dyn Error) -> String {
    format!("No access token for Google: {}", error_chain(error))
}
