//! The loop that waits for wireup.

use std::time::Duration;

use ucx::raw::Access;
use ucx::{Endpoint, Error, ErrorKind, Result, Threading, Version, Worker};
use ucx_sys as sys;

use super::builder::Elements;
use super::handshake::Handshake;
use super::{MemoryList, create, timeout};
use crate::calls;
use crate::pause::Pauses;

/// Only the list's own worker can end a pause early, so the others wait at most this long.
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// Bounds one round of progress, for workers that always have something to do.
const MAX_TURNS: usize = 64;

pub(super) async fn run<M: Threading, N: Threading>(
    elements: &Elements<M>,
    others: &[Worker<N>],
    timeout: Duration,
) -> Result<MemoryList<M>> {
    let worker = &elements.worker;
    let mut endpoints = Vec::from_iter(elements.regions.iter().map(|region| region.endpoint()));
    endpoints.sort_by_key(|endpoint| endpoint.id());
    endpoints.dedup();

    let mut pauses = Pauses::new(timeout, LONGEST_PAUSE);
    let (mut retries, mut is_last) = (0, false);
    // From 1.23 UCX makes a list without waiting for the peer, so only the handshake itself tells.
    let ucx_reports_wireup = Version::loaded() < Version::new(1, 23, 0);
    let awaited = endpoints.iter().filter(|_| !ucx_reports_wireup).map(|&it| Handshake::start(it));
    let awaited = awaited.collect::<Result<Vec<_>>>()?;
    loop {
        let mut waiting =
            if ucx_reports_wireup { unconnected(&endpoints)? } else { unanswered(&awaited)? };
        if waiting.is_empty() {
            // UCX calls an endpoint connected one progress before its lanes can be used.
            worker.progress();
            match create::create(elements, &endpoints, retries) {
                Err(error) if is_not_connected(&error, &endpoints) => waiting = endpoints.clone(),
                result => return result,
            }
        }
        if is_last {
            return Err(timed_out(&waiting, pauses.waited()));
        }
        if retries == 0 && ucx_reports_wireup {
            for endpoint in waiting {
                // The handshake goes on after the drop.
                drop(Handshake::start(endpoint)?);
            }
        }
        _ = worker.next_event().timeout(pauses.next()).await;
        // The clock is read first, so that an attempt follows the last progress.
        is_last = pauses.is_over();
        if progress(worker, others) {
            pauses.restart();
        }
        retries += 1;
    }
}

/// The endpoints that UCX calls not connected. It says that of failed ones too, for ever, so their
/// error comes first.
fn unconnected<'a, M: Threading>(endpoints: &[&'a Endpoint<M>]) -> Result<Vec<&'a Endpoint<M>>> {
    let mut waiting = Vec::new();
    for &endpoint in endpoints {
        let access = Access::new(endpoint.worker());
        // SAFETY: the handle is open and the locked worker's, or `endpoint` would have failed.
        if !unsafe { calls::is_connected(&access, access.endpoint(endpoint)?) }? {
            waiting.push(endpoint);
        }
    }
    Ok(waiting)
}

fn unanswered<'a, M: Threading>(handshakes: &[Handshake<'a, M>]) -> Result<Vec<&'a Endpoint<M>>> {
    handshakes.iter().filter_map(|handshake| handshake.awaited().transpose()).collect()
}

/// A failed endpoint's own error can have the same status.
fn is_not_connected<M: Threading>(error: &Error, endpoints: &[&Endpoint<M>]) -> bool {
    error.status() == Some(sys::UCS_ERR_NOT_CONNECTED.into())
        && endpoints.iter().all(|endpoint| endpoint.error().is_none())
}

/// Drives all workers until they are idle. Returns whether any had work.
fn progress<M: Threading, N: Threading>(worker: &Worker<M>, others: &[Worker<N>]) -> bool {
    let turn = || others.iter().fold(worker.progress(), |any, other| other.progress() | any);
    let mut had_work = false;
    for _ in 0..MAX_TURNS {
        if !turn() {
            break;
        }
        had_work = true;
    }
    had_work
}

fn timed_out<M: Threading>(waiting: &[&Endpoint<M>], waited: Duration) -> Error {
    let peers = Vec::from_iter(waiting.iter().map(|peer| peer.to_string())).join(" and ");
    Error::new(
        ErrorKind::TimedOut,
        format!(
            "wireup with {peers} did not end within {waited:.1?}: most likely that worker is not \
             making progress. It must wait on a request, call progress or be shared; if it is on \
             this thread, name it in progress_workers. A peer on plain UCX needs \
             ContextBuilder::stock_peers. To wait longer, set {}",
            timeout::VARIABLE
        ),
    )
}
