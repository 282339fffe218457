//! A reservation's name in one normal form, so that a grant and a request may spell it differently.

#[derive(Debug, PartialEq, Eq)]
pub struct ReservationName<'a> {
    /// `projects`, `folders` or `organizations`.
    owner_kind: &'a str,
    owner: &'a str,
    zone: &'a str,
    /// `-` stands for any reservation of the owner.
    name: &'a str,
}

impl<'a> ReservationName<'a> {
    /// `project` and `zone` stand in for what the text leaves out.
    pub fn parse(text: &'a str, project: &'a str, zone: &'a str) -> Option<Self> {
        let segments: Vec<_> = without_api_url(text)?.split('/').collect();
        match segments[..] {
            // As `gcloud ... create --reservation` takes it.
            [name] if is_short_name(name) => Some(Self { owner_kind: "projects", owner: project, zone, name }),
            // As Compute Engine names a shared reservation.
            ["projects", owner, "reservations", name] => Some(Self { owner_kind: "projects", owner, zone, name }),
            // The TPU API writes `locations`, and Compute Engine writes `zones`.
            [
                owner_kind @ ("projects" | "folders" | "organizations"),
                owner,
                "locations" | "zones",
                zone,
                "reservations",
                name,
            ] => Some(Self { owner_kind, owner, zone, name }),
            _ => None,
        }
    }

    pub fn is_owned_by_a_project(&self) -> bool {
        self.owner_kind == "projects"
    }
}

fn is_short_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// The path from `projects/` on, if the text is a URL such as gcloud's `--uri` prints. It is `None` for a URL that
/// is not Google's.
fn without_api_url(text: &str) -> Option<&str> {
    let Some(url) = text.strip_prefix("https://").or(text.strip_prefix("//")) else { return Some(text) };
    let (host, path) = url.split_once('/')?;
    let (api, _) = path.split_once("projects/")?;
    let is_googles = ["www.googleapis.com", "compute.googleapis.com", "tpu.googleapis.com"].contains(&host);
    let is_plain = api.chars().all(|c| c.is_ascii_alphanumeric() || c == '/');
    (is_googles && is_plain).then_some(&path[api.len()..])
}
