//! A watch that keeps trying.

use std::fmt::Debug;

use futures::{Stream, StreamExt};
use kube::{Api, Resource, runtime::watcher};
use serde::de::DeserializeOwned;

use super::{error::KubeError, retry::Retry};
use crate::text::error_chain;

/// A page is parsed whole, `managedFields` and all, and an object may have 1.5 MiB. So this sets the peak of memory
/// at start-up.
pub const PAGE_SIZE: u32 = 25;

/// kube's watcher, with a back-off after each error. kube's own grows to 30 s, even while the API server restarts.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let namespace = api.namespace().map(String::from);
    let events = watcher(api, config.page_size(PAGE_SIZE)).boxed();
    let state = WatchState { events, namespace, retry: Retry::default(), has_just_failed: false };
    futures::stream::unfold(state, |mut state| async move { Some((state.next().await?, state)) })
}

struct WatchState<K> {
    events: futures::stream::BoxStream<'static, watcher::Result<watcher::Event<K>>>,
    namespace: Option<String>,
    retry: Retry,
    has_just_failed: bool,
}

impl<K: Resource<DynamicType = ()>> WatchState<K> {
    async fn next(&mut self) -> Option<watcher::Result<watcher::Event<K>>> {
        if self.has_just_failed {
            tokio::time::sleep(self.retry.delay()).await;
        }
        let event = self.events.next().await?;
        self.has_just_failed = event.is_err();
        match &event {
            // This event comes before each attempt to list, and so shows nothing.
            Ok(watcher::Event::Init) => {}
            Ok(_) => self.retry = Retry::default(),
            Err(error) => {
                self.retry.record(&classify(error));
                if self.retry.failures().is_power_of_two() {
                    let (kind, namespace, error) = (K::kind(&()), &self.namespace, error_chain(error));
                    tracing::warn!(%kind, namespace, error, "cannot watch; check that the CRDs are installed, and RBAC");
                }
            }
        }
        Some(event)
    }
}

/// Only a missing right or a missing CRD is likely to last.
pub fn classify(error: &watcher::Error) -> KubeError {
    let (watcher::Error::InitialListFailed(cause)
    | watcher::Error::WatchStartFailed(cause)
    | watcher::Error::WatchFailed(cause)) = error
    else {
        return KubeError::Unreachable(error.to_string());
    };
    match cause {
        kube::Error::Api(status) if matches!(status.code, 403 | 404) => kube::Error::Api(status.clone()).into(),
        kube::Error::Api(status) => KubeError::Unreachable(status.message.clone()),
        other => KubeError::Unreachable(error_chain(other)),
    }
}
