//! Who the caller is to Google, and what it may do. Only `tpuq doctor` asks, and no call here changes anything.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use google_cloud_auth::credentials::Builder;
use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use super::{auth::SCOPE, http::client_for};
use crate::api::names::Project;

/// What the operator needs in each project.
const TPU_PERMISSIONS: [&str; 8] = [
    "tpu.nodes.create",
    "tpu.nodes.get",
    "tpu.nodes.list",
    "tpu.nodes.delete",
    "tpu.nodes.reset",
    "tpu.nodes.update",
    "tpu.operations.get",
    "tpu.acceleratortypes.list",
];
/// What it needs on the account that the VMs run as.
const ACT_AS: &str = "iam.serviceAccounts.actAs";
const EMAIL_SCOPE: &str = "https://www.googleapis.com/auth/userinfo.email";

pub struct IamEndpoints {
    pub resource_manager: Url,
    pub iam_admin: Url,
    pub token_info: Url,
}

pub struct PermissionClient {
    pub endpoints: IamEndpoints,
    /// Of the account to ask about. Unset for the emulator.
    pub token: Option<String>,
    pub timeout: Duration,
}

impl PermissionClient {
    /// The permissions that the operator needs in the project and the caller lacks.
    pub async fn missing_in_project(&self, project: &Project) -> Result<Vec<&'static str>> {
        let path = ["v1", "projects", &format!("{project}:testIamPermissions")];
        self.missing(&self.endpoints.resource_manager, &path, &TPU_PERMISSIONS).await
    }

    pub async fn can_act_as(&self, account: &str) -> Result<bool> {
        let path = ["v1", "projects", "-", "serviceAccounts", &format!("{account}:testIamPermissions")];
        Ok(self.missing(&self.endpoints.iam_admin, &path, &[ACT_AS]).await?.is_empty())
    }

    /// The account that VMs run as when their request names none.
    pub async fn default_node_account(&self, project: &Project) -> Result<String> {
        let path = ["v1", "projects", project.as_str()];
        let shown = self.send(self.request(http::Method::GET, &self.endpoints.resource_manager, &path)?).await?;
        let number = shown["projectNumber"].as_str().context("the reply has no project number")?;
        Ok(format!("{number}-compute@developer.gserviceaccount.com"))
    }

    /// Whose the Application Default Credentials are.
    pub async fn own_identity(&self) -> Result<String> {
        let Some(file) = credentials_file()? else { return self.attached_account().await };
        match identity_in(&file) {
            Some(identity) => Ok(identity),
            None => self.user_email().await,
        }
    }

    /// The account of the VM or Pod that this runs in.
    async fn attached_account(&self) -> Result<String> {
        let host = env::var("GCE_METADATA_HOST").unwrap_or_else(|_| "metadata.google.internal".into());
        let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/email");
        let client = reqwest::Client::builder().no_proxy().timeout(self.timeout).build()?;
        let response = client.get(url).header("Metadata-Flavor", "Google").send().await?;
        Ok(response.error_for_status()?.text().await?.trim().into())
    }

    /// Google says whose a token is only if it has the email scope, which our usual tokens lack.
    async fn user_email(&self) -> Result<String> {
        let credentials = Builder::default().with_scopes([SCOPE, EMAIL_SCOPE]).build_access_token_credentials()?;
        let token = tokio::time::timeout(self.timeout, credentials.access_token()).await??.token;
        let request = self.request(http::Method::POST, &self.endpoints.token_info, &["oauth2", "v2", "tokeninfo"])?;
        let info = self.send(request.query(&[("access_token", token)]).header("Content-Length", 0)).await?;
        Ok(info["email"].as_str().context("Google does not say whose the token is")?.into())
    }

    async fn missing(&self, endpoint: &Url, path: &[&str], wanted: &[&'static str]) -> Result<Vec<&'static str>> {
        let request = self.request(http::Method::POST, endpoint, path)?.json(&json!({"permissions": wanted}));
        // The field is absent when the caller has none of them.
        let granted = self.send(request).await?["permissions"].as_array().cloned().unwrap_or_default();
        Ok(wanted.iter().copied().filter(|permission| !granted.contains(&json!(permission))).collect())
    }

    fn request(&self, method: http::Method, endpoint: &Url, path: &[&str]) -> Result<RequestBuilder> {
        let mut url = endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        Ok(client_for(endpoint, self.token.is_some())?.request(method, url).timeout(self.timeout))
    }

    async fn send(&self, mut request: RequestBuilder) -> Result<Value> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        // One of the URLs holds a token.
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        match response.json::<Value>().await {
            Ok(body) if status.is_success() && body.is_object() => Ok(body),
            Ok(body) => bail!("HTTP {status}: {}", body["error"]["message"].as_str().unwrap_or("no reason given")),
            Err(_) => bail!("HTTP {status} with a reply that is not from Google's API"),
        }
    }
}

/// The file that Application Default Credentials come from, unless they come from the metadata server.
fn credentials_file() -> Result<Option<Value>> {
    let path = if let Some(path) = env::var_os("GOOGLE_APPLICATION_CREDENTIALS") {
        PathBuf::from(path)
    } else {
        env::home_dir().unwrap_or_default().join(".config/gcloud/application_default_credentials.json")
    };
    if path.exists() { Ok(Some(serde_json::from_slice(&std::fs::read(path)?)?)) } else { Ok(None) }
}

/// A user's file may name nobody.
fn identity_in(file: &Value) -> Option<String> {
    let field = |name: &str| file[name].as_str().filter(|value| !value.is_empty());
    if let Some(url) = field("service_account_impersonation_url") {
        return Some(url.rsplit('/').next()?.trim_end_matches(":generateAccessToken").into());
    }
    if let Some(email) = field("client_email").or(field("account")) {
        return Some(email.into());
    }
    field("audience").map(|provider| format!("a federated identity of {provider}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credentials_file_names_the_account_that_google_sees() {
        let url = "https://iam.example/v1/projects/-/serviceAccounts/team@p.example:generateAccessToken";
        let cases = [
            (json!({"client_email": "key@p.example"}), Some("key@p.example")),
            (json!({"account": "ada@lab.example"}), Some("ada@lab.example")),
            (json!({"audience": "//pool", "service_account_impersonation_url": url}), Some("team@p.example")),
            (json!({"audience": "//pool"}), Some("a federated identity of //pool")),
            (json!({"account": ""}), None),
        ];
        for (file, identity) in cases {
            assert_eq!(identity_in(&file).as_deref(), identity, "{file}");
        }
    }
}
