//! A worker's settings.

use std::sync::Arc;
use std::time::Duration;

use crate::context::Context;
use crate::endpoint::control::ANONYMOUS_CLIENT;
use crate::error::{Error, ErrorKind, Result};
use crate::ops::inbox::install_handlers;
use crate::process::{self, log};
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::threading::{Shared, Threading};

/// About what it costs to sleep and be woken.
const DEFAULT_SPIN: Duration = Duration::from_micros(50);

impl Context {
    /// A worker for this thread.
    pub fn worker(&self) -> Result<Worker> {
        self.worker_builder().build()
    }

    /// A worker for any thread, with a progress thread that ends with the worker's last handle.
    ///
    /// ```
    /// let worker = ucx::Context::builder().net_devices("lo").build()?.shared_worker()?;
    /// let endpoint = worker.connect_worker(&worker.address()?)?;
    /// let request = worker.tag_recv(1, vec![0; 8]);
    /// std::thread::spawn(move || endpoint.tag_send_blocking(1, b"hi"));
    /// assert_eq!(std::thread::spawn(move || request.wait()).join().unwrap()?.buffer, b"hi");
    /// # Ok::<(), ucx::Error>(())
    /// ```
    pub fn shared_worker(&self) -> Result<Worker<Shared>> {
        self.worker_builder().build_shared()
    }

    /// Starts a worker with settings of your own.
    pub fn worker_builder(&self) -> WorkerBuilder {
        WorkerBuilder { context: self.clone(), client_id: None, spin: DEFAULT_SPIN }
    }
}

/// Builds a [`Worker`].
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkerBuilder {
    context: Context,
    client_id: Option<u64>,
    spin: Duration,
}

impl WorkerBuilder {
    /// The id that listeners see in this worker's [requests](crate::ConnectionRequest::client_id).
    /// UCX takes 0 for no id, so that is an error.
    pub fn client_id(mut self, id: u64) -> Self {
        self.client_id = Some(id);
        self
    }

    /// How long a wait keeps polling an idle worker before it sleeps. The default is 50 µs.
    pub fn spin(mut self, spin: Duration) -> Self {
        self.spin = spin;
        self
    }

    /// Makes a worker for this thread.
    pub fn build(&self) -> Result<Worker> {
        Ok(self.create()?.0)
    }

    /// Makes a worker for any thread; see [`Context::shared_worker`].
    pub fn build_shared(&self) -> Result<Worker<Shared>> {
        let (worker, core) = self.create()?;
        super::thread::start(core)?;
        Ok(worker)
    }

    fn create<M: Threading>(&self) -> Result<(Worker<M>, Arc<Core>)> {
        crate::workarounds::initialize()?;
        if let Some(id @ (0 | ANONYMOUS_CLIENT)) = self.client_id {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("the client id {id} stands for no id: choose another"),
            ));
        }
        process::shortage::require_room_for_worker(self.context.transports().len())?;
        let profile = *self.context.profile();
        let core = Core::new(
            profile,
            &self.context.raw().reach,
            self.client_id,
            self.client_id.unwrap_or(ANONYMOUS_CLIENT),
            self.spin,
        );
        log::deliver();
        let core = core?;
        let worker = Worker::new(core.clone(), self.context.clone());
        install_handlers(&worker.lock())?;
        Ok((worker, core))
    }
}
