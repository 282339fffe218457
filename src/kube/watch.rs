//! A watch that keeps trying.

use std::fmt::Debug;

use futures::{Stream, StreamExt};
use jiff::SignedDuration;
use kube::{Api, Resource, runtime::watcher};
use serde::de::DeserializeOwned;

use crate::{
    backoff::{backoff, jitter},
    text::error_chain,
};

/// A page is parsed whole, `managedFields` and all, so its size sets the peak of memory at start-up.
const PAGE_SIZE: u32 = 100;
const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(250);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(30);

/// kube's watcher, with each error logged and followed by a back-off.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let namespace = api.namespace().map(String::from);
    let events = watcher(api, config.page_size(PAGE_SIZE)).boxed();
    futures::stream::unfold((events, 0_u32), move |(mut events, failures)| {
        let namespace = namespace.clone();
        async move {
            if let Some(retries) = failures.checked_sub(1) {
                let delay = jitter(backoff(FIRST_RETRY, LONGEST_RETRY, retries), fastrand::u64(..));
                tokio::time::sleep(delay.unsigned_abs()).await;
            }
            let event = events.next().await?;
            let failures = match &event {
                // It comes before each attempt to list, and so shows nothing.
                Ok(watcher::Event::Init) => failures,
                Ok(_) => 0,
                Err(error) => {
                    let (kind, error) = (K::kind(&()), error_chain(error));
                    tracing::warn!(%kind, namespace, error, "cannot watch; check that the CRDs are installed, and RBAC");
                    failures.saturating_add(1)
                }
            };
            Some((event, (events, failures)))
        }
    })
}
