//! Notices the death of a peer on this host that UCX would miss.
//!
//! UCX skips the keepalive of a shared-memory lane while its handshake is pending. So a peer that
//! dies before it has answered would leave the endpoint waiting for ever.

use std::io;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use super::state::{EndpointState, Phase};
use crate::context::ErrorMode;
use crate::error::Error;
use crate::worker::core::{Core, Hook};
use crate::worker::timers::{Action, TimerId};

const INTERVAL: Duration = Duration::from_secs(2);

struct Check {
    endpoint: Weak<EndpointState>,
    pid: u32,
}

/// Starts to watch the process of an endpoint that was made from a worker address.
pub(super) fn watch(core: &Core, state: &Rc<EndpointState>) {
    let here = &core.profile.origin;
    if core.profile.error_mode == ErrorMode::Peer
        && let Some(peer) = state.peer.get()
        && here.same_pid_namespace(&peer)
        && !here.same_process(&peer)
    {
        Rc::new(Check { endpoint: Rc::downgrade(state), pid: peer.pid() }).schedule(core);
    }
}

impl Check {
    fn schedule(self: Rc<Self>, core: &Core) {
        core.timers.insert(core, TimerId::new(core, Instant::now() + INTERVAL), Action::Run(self));
    }
}

impl Hook for Check {
    fn run(self: Rc<Self>, core: &Core) {
        let is_open = |state: &Rc<EndpointState>| state.phase.get() < Phase::Finished;
        let Some(state) = self.endpoint.upgrade().filter(is_open) else { return };
        // SAFETY: no memory is involved, and the signal 0 is not delivered.
        let failed = unsafe { libc::kill(self.pid as libc::pid_t, 0) } != 0;
        if failed && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH) {
            state.fail(state.describe(&Error::from_status(ucx_sys::UCS_ERR_ENDPOINT_TIMEOUT, "")));
        } else {
            self.schedule(core);
        }
    }
}
