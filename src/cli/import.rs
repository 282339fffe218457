//! `tpuq import`: manifests on stdout, and on stderr all that was changed or left out.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, Subcommand};

use super::{
    Exit,
    google::{CloudScope, Google},
    output,
};
use crate::{
    api::{
        names::{Project, Zone},
        resource::Management,
    },
    cloud::{Target, client::Client},
    import::{self, Draft, Notes, OutputKind, existing::Selection, file::DefaultLocation},
};

#[derive(Subcommand)]
pub enum Import {
    /// From gcloud's queued-resources create or tpu-vm create, which is not run
    #[command(after_help = "Example:
  tpuq import gcloud -- gcloud compute tpus queued-resources create trainer --zone us-east5-b \\
    --node-id trainer --accelerator-type v6e-16 --runtime-version v2-alpha-tpuv6e --spot

As for gcloud, CLOUDSDK_CORE_PROJECT and CLOUDSDK_COMPUTE_ZONE stand in for --project and --zone.")]
    Gcloud {
        #[command(flatten)]
        kind: KindFlag,
        /// The command, after --
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// From a REST body, or the output of gcloud's describe or list, in JSON or YAML
    #[command(after_help = "Examples:
  tpuq import file request.json --zone us-east5-b
  gcloud compute tpus queued-resources describe trainer --zone us-east5-b | tpuq import file - --set")]
    File {
        #[command(flatten)]
        kind: KindFlag,
        /// The file, or - for stdin
        file: PathBuf,
        /// The project, if the file names none
        #[arg(long, env = "TPUQ_PROJECT")]
        project: Option<Project>,
        /// The zone, if the file names none
        #[arg(long, env = "TPUQ_ZONE")]
        zone: Option<Zone>,
    },
    /// Manifests that adopt the requests that are there, and keep their places in the queue
    #[command(after_help = "Example:
  tpuq import cloud --project ml-research --zone us-east5-b | kubectl apply -f -

Deleting an object that has adopted a request deletes the request.")]
    Cloud(Box<ImportCloud>),
}

#[derive(Args)]
pub struct KindFlag {
    /// Print a QueuedResourceSet, which asks again after a preemption
    #[arg(long, env = "TPUQ_SET")]
    set: bool,
}

#[derive(Args)]
pub struct ImportCloud {
    #[command(flatten)]
    scope: CloudScope,
    /// Only the request with this ID; may be repeated
    #[arg(long, env = "TPUQ_ID", value_delimiter = ',')]
    id: Vec<String>,
    /// Print manifests that only report on the requests, and never change or delete them
    #[arg(long, env = "TPUQ_OBSERVE")]
    observe: bool,
    /// Print a QueuedResourceSet for each, which keeps that TPU and asks for the same again when it ends
    #[arg(long, env = "TPUQ_SET", conflicts_with = "observe")]
    set: bool,
    #[command(flatten)]
    google: Google,
}

impl KindFlag {
    fn output_kind(&self) -> OutputKind {
        if self.set { OutputKind::Set } else { OutputKind::Resource }
    }
}

impl Import {
    pub async fn run(self) -> Result<Exit> {
        let mut notes = Notes::new();
        // An error in `drafts` is the input's fault. One that `?` returns is a failure to reach Google.
        let (drafts, kind) = match self {
            Self::Gcloud { kind, command } => {
                let draft = import::gcloud::draft(&command, &mut notes);
                (draft.map(|draft| vec![draft]), kind.output_kind())
            }
            Self::File { kind, file, project, zone } => {
                let defaults = DefaultLocation { project, zone };
                (import::file::drafts(&file, &defaults, &mut notes), kind.output_kind())
            }
            Self::Cloud(cloud) if cloud.set => (Ok(cloud.set_drafts(&mut notes).await?), OutputKind::Set),
            Self::Cloud(cloud) => (Ok(cloud.drafts(&mut notes).await?), OutputKind::Resource),
        };
        let manifests = drafts.and_then(|drafts| import::render(drafts, kind, &mut notes));
        // The notes come before an error too: a field that was left out is often the cause.
        for note in notes {
            output::note(format_args!("note: {note}"));
        }
        match manifests {
            Ok(manifests) => {
                output::print(&manifests)?;
                Ok(Exit::Done)
            }
            Err(error) => Ok(output::fail(&error, Exit::BadInput)),
        }
    }
}

impl ImportCloud {
    async fn set_drafts(&self, notes: &mut Notes) -> Result<Vec<Draft>> {
        let cloud = Client(self.google.connect()?);
        let mut drafts = Vec::new();
        for Draft { spec, .. } in self.drafts(notes).await? {
            let (Some(zone), Some(id)) = (spec.zone, spec.queued_resource_id) else { continue };
            let target = Target { location: self.scope.location(zone), id };
            let described = cloud.describe(&target).await;
            let described =
                described.map_err(|error| anyhow!("cannot read {}: {}", target.id, error.advice_for_cli()))?;
            drafts.push(import::existing::set_draft(&target, described, notes)?);
        }
        Ok(drafts)
    }

    async fn drafts(&self, notes: &mut Notes) -> Result<Vec<Draft>> {
        let mut requests = self.scope.inventory(&self.google).await?;
        for id in &self.id {
            ensure!(
                requests.iter().any(|request| request.id() == id),
                "there is no request named {id:?} there; check --project and --zone, or leave --id out to see all"
            );
        }
        let selection = if self.id.is_empty() { Selection::All } else { Selection::ById };
        if selection == Selection::ById {
            requests.retain(|request| self.id.iter().any(|id| id == request.id()));
        }
        if requests.is_empty() {
            notes.push("there are no requests there; check --project and --zone".into());
        }
        let management = if self.observe { Management::Observe } else { Management::Adopt };
        import::existing::drafts(&requests, &self.scope.project, management, selection, notes)
    }
}
