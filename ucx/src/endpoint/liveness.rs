//! Notices the death of a peer on this host that UCX would miss.
//!
//! UCX skips the keepalive of a shared-memory lane while its handshake is pending, and takes a process
//! that its parent has not reaped for alive. Either would leave the endpoint waiting for ever.

use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};

use super::state::{EndpointState, Phase};
use crate::context::ErrorMode;
use crate::error::Error;
use crate::workarounds::register::UNNOTICED_DEATH;
use crate::worker::core::{Core, Hook};
use crate::worker::timers::{Action, TimerId};

const INTERVAL: Duration = Duration::from_secs(2);

struct Check(Weak<EndpointState>);

/// Starts to watch the process of an endpoint that was made from a worker address.
pub(super) fn watch(core: &Core, state: &Rc<EndpointState>) {
    let applies = core.profile.error_mode == ErrorMode::Peer && UNNOTICED_DEATH.is_on();
    if applies && state.peer_pid().is_some() {
        Rc::new(Check(Rc::downgrade(state))).schedule(core);
    }
}

impl EndpointState {
    /// The peer's process, if it is another one that this one can see.
    fn peer_pid(&self) -> Option<u32> {
        let here = &self.core().profile.origin;
        let is_visible = |peer: &_| here.same_pid_namespace(peer) && !here.same_process(peer);
        self.peer.get().filter(is_visible).map(|peer| peer.pid())
    }

    pub(super) fn peer_is_known_dead(&self) -> bool {
        let Some(pid) = self.peer_pid().and_then(|pid| Pid::from_raw(pid as i32)) else {
            return false;
        };
        test_kill_process(pid) == Err(Errno::SRCH) || is_zombie(pid)
    }
}

/// Whether the process has ended, and only waits for its parent to notice.
fn is_zombie(pid: Pid) -> bool {
    pidfd_open(pid, PidfdFlags::empty()).is_ok_and(|process| {
        poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    })
}

impl Check {
    fn schedule(self: Rc<Self>, core: &Core) {
        core.timers.insert(core, TimerId::new(core, Instant::now() + INTERVAL), Action::Run(self));
    }
}

impl Hook for Check {
    fn run(self: Rc<Self>, core: &Core) {
        let is_open = |state: &Rc<EndpointState>| state.phase.get() < Phase::Finished;
        let Some(state) = self.0.upgrade().filter(is_open) else { return };
        if state.peer_is_known_dead() {
            state.fail(state.describe(&Error::from_status(ucx_sys::UCS_ERR_ENDPOINT_TIMEOUT, "")));
        } else {
            self.schedule(core);
        }
    }
}
