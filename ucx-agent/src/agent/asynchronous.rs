//! The async forms of the agent's methods that block.

use std::time::Duration;

use super::Agent;
use crate::descriptor::RegDescList;
use crate::error::Result;
use crate::exchange::{OwnedVia, Via};
use crate::sync::on_own_thread;

/// Each of these runs the blocking method of the same name on a thread of its own, so it works
/// under any executor.
impl Agent {
    async fn run_on_own_thread<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Agent) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let agent = self.clone();
        on_own_thread(move || call(&agent)).await
    }

    /// As [`load_remote_md`](Self::load_remote_md).
    ///
    /// Cancel-safe: once polled, the call runs to its end, and only its result is lost.
    pub async fn load_remote_md_async(&self, blob: &[u8]) -> Result<String> {
        let blob = blob.to_vec();
        self.run_on_own_thread(move |agent| agent.load_remote_md(&blob)).await
    }

    /// As [`reload_remote_md`](Self::reload_remote_md).
    ///
    /// Cancel-safe: once polled, the call runs to its end, and only its result is lost.
    pub async fn reload_remote_md_async(&self, blob: &[u8]) -> Result<String> {
        let blob = blob.to_vec();
        self.run_on_own_thread(move |agent| agent.reload_remote_md(&blob)).await
    }

    /// As [`make_connection`](Self::make_connection).
    ///
    /// Cancel-safe: once polled, the call runs to its end, and only its result is lost.
    pub async fn make_connection_async(&self, name: &str) -> Result<()> {
        let name = name.to_owned();
        self.run_on_own_thread(move |agent| agent.make_connection(&name)).await
    }

    /// As [`send_local_md`](Self::send_local_md).
    ///
    /// Cancel-safe: once polled, the call runs to its end, and only its result is lost.
    pub async fn send_local_md_async(&self, via: Via<'_>) -> Result<()> {
        let via = OwnedVia::new(via);
        self.run_on_own_thread(move |agent| agent.send_local_md(via.get())).await
    }

    /// As [`send_local_partial_md`](Self::send_local_partial_md).
    ///
    /// Cancel-safe: once polled, the call runs to its end, and only its result is lost.
    pub async fn send_local_partial_md_async(
        &self,
        regions: &RegDescList,
        with_connection: bool,
        via: Via<'_>,
    ) -> Result<()> {
        let (regions, via) = (regions.clone(), OwnedVia::new(via));
        self.run_on_own_thread(move |agent| {
            agent.send_local_partial_md(&regions, with_connection, via.get())
        })
        .await
    }

    /// As [`fetch_remote_md`](Self::fetch_remote_md).
    ///
    /// Cancel-safe: once polled, the call runs to its end, and only its result is lost.
    pub async fn fetch_remote_md_async(&self, name: &str, via: Via<'_>) -> Result<()> {
        let (name, via) = (name.to_owned(), OwnedVia::new(via));
        self.run_on_own_thread(move |agent| agent.fetch_remote_md(&name, via.get())).await
    }

    /// As [`invalidate_local_md`](Self::invalidate_local_md).
    ///
    /// Cancel-safe: once polled, the call runs to its end, and only its result is lost.
    pub async fn invalidate_local_md_async(&self, via: Via<'_>) -> Result<()> {
        let via = OwnedVia::new(via);
        self.run_on_own_thread(move |agent| agent.invalidate_local_md(via.get())).await
    }

    /// As [`flush_notifications`](Self::flush_notifications).
    ///
    /// Cancel-safe: once polled, the call runs to its end, and only its result is lost.
    pub async fn flush_notifications_async(&self, timeout: Duration) -> Result<()> {
        self.run_on_own_thread(move |agent| agent.flush_notifications(timeout)).await
    }
}
