//! The calls to Google's other APIs by which `tpuq doctor` learns who the caller is and what it may do.

use serde_json::{Value, json};

use super::{
    error::ApiError,
    settings::Denial,
    state::{Emulator, project_number},
};

impl Emulator {
    /// `None` if the call is not one of them.
    pub(super) fn answer_iam(
        &self,
        http_method: &str,
        path: &[&str],
        token: Option<&str>,
        body: &Value,
    ) -> Option<Result<Value, ApiError>> {
        let iam = &self.settings.iam;
        let answer = match (http_method, path) {
            ("GET", ["v1", "projects", project]) => {
                json!({"projectId": project, "projectNumber": project_number(project).to_string()})
            }
            ("POST", ["v1", "projects", last]) => {
                let project = last.strip_suffix(":testIamPermissions")?;
                let is_denied = self.settings.denied.get(project) == Some(&Denial::Permission);
                granted(body, |permission| !is_denied && !iam.missing_permissions.contains(permission))
            }
            ("POST", ["v1", "projects", _, "serviceAccounts", last]) => {
                let account = last.strip_suffix(":testIamPermissions")?;
                let is_usable = iam.usable_accounts.as_ref().is_none_or(|usable| usable.contains(account));
                granted(body, |permission| is_usable && !iam.missing_permissions.contains(permission))
            }
            ("POST", ["oauth2", "v2", "tokeninfo"]) => json!({"email": iam.email}),
            _ => return None,
        };
        Some(self.authenticate(token).map(|()| answer))
    }
}

/// Those of the permissions in a request that the caller has. Google leaves an empty list out.
fn granted(request: &Value, has: impl Fn(&str) -> bool) -> Value {
    let asked = request["permissions"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let permissions: Vec<_> = asked.filter(|permission| has(permission)).collect();
    if permissions.is_empty() { json!({}) } else { json!({"permissions": permissions}) }
}
