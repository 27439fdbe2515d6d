//! Prepared lists, requests and views.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ucx_nixl::{Agent, Backend, PreparedList, Request, State, Telemetry, View, XferOp};

use crate::agent::handle_of;
use crate::boundary::{Array, Code, Out, Outcome, Text, as_backend_error, export};
use crate::lists::{RemoteList, XferList};
use crate::options::{OptArgs, backends, for_request};

/// Releasing empties it, and destroying frees it.
struct RequestHandle(Option<Request>);

impl RequestHandle {
    fn get(&self) -> Outcome<&Request> {
        self.0.as_ref().ok_or(Code::InvalidParam)
    }
}

/// A view's handle is its address on the GPU, so what owns it must be kept elsewhere.
fn views() -> MutexGuard<'static, BTreeMap<u64, View>> {
    static VIEWS: Mutex<BTreeMap<u64, View>> = Mutex::new(BTreeMap::new());
    VIEWS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep(view: View, handle: Out<u64>) {
    handle.set(view.handle());
    views().insert(view.handle(), view);
}

fn operation(code: u32) -> Outcome<XferOp> {
    [XferOp::Read, XferOp::Write].get(code as usize).copied().ok_or(Code::InvalidParam)
}

/// A negative index becomes one that is past every list.
fn widen(indices: &[i32]) -> Vec<usize> {
    indices.iter().map(|&index| index as usize).collect()
}

fn require_done(state: State) -> Outcome {
    if state == State::Done { Ok(()) } else { Err(Code::InProgress) }
}

export! {
    fn prep_xfer_dlist(
        agent: &Agent,
        name: Text<'_>,
        list: &XferList,
        prepared: Out<'_, *mut PreparedList>,
        args: Option<&OptArgs>,
    ) {
        let blocks = list.descs.iter().map(|&block| block.into());
        prepared.hand_over(agent.prepare(&name, list.mem_type, blocks, backends(args))?);
    }

    /// `nixl-sys` can call this after it has destroyed the agent, so the agent's pointer is taken
    /// as a number, and never followed.
    fn release_xfer_dlist_handle(_agent: usize, _prepared: Box<PreparedList>) {}

    fn make_xfer_req(
        agent: &Agent,
        op: u32,
        local: &PreparedList,
        local_indices: Array<i32>,
        local_count: usize,
        remote: &PreparedList,
        remote_indices: Array<i32>,
        remote_count: usize,
        handle: Out<'_, *mut RequestHandle>,
        args: Option<&OptArgs>,
    ) {
        // SAFETY: those are their lengths.
        let indices = unsafe { [local_indices.with_len(local_count)?, remote_indices.with_len(remote_count)?] };
        let [here, there] = indices.map(widen);
        let request = agent.make_request(operation(op)?, (local, &here), (remote, &there), for_request(args))?;
        handle.hand_over(RequestHandle(Some(request)));
    }

    fn create_xfer_req(
        agent: &Agent,
        op: u32,
        local: &XferList,
        remote: &XferList,
        peer: Text<'_>,
        handle: Out<'_, *mut RequestHandle>,
        args: Option<&OptArgs>,
    ) {
        let request = agent.create_request(operation(op)?, local, remote, &peer, for_request(args));
        handle.hand_over(RequestHandle(Some(request.map_err(as_backend_error)?)));
    }

    /// The margin is as large as the estimate, and there is one method.
    fn estimate_xfer_cost(
        _agent: &Agent,
        handle: &RequestHandle,
        _args: Option<&OptArgs>,
        duration: Out<'_, u64>,
        margin: Out<'_, u64>,
        method: Out<'_, u32>,
    ) {
        let micros = handle.get()?.estimate()?.as_micros() as u64;
        duration.set(micros);
        margin.set(micros);
        method.set(0);
    }

    fn post_xfer_req(_agent: &Agent, handle: &RequestHandle, args: Option<&OptArgs>) {
        require_done(handle.get()?.post(args.map(OptArgs::notification))?)?;
    }

    fn get_xfer_status(_agent: &Agent, handle: &RequestHandle) {
        require_done(handle.get()?.state()?)?;
    }

    fn get_xfer_telemetry(_agent: &Agent, handle: &RequestHandle, figures: Out<'_, Telemetry>) {
        figures.set(handle.get()?.telemetry()?.ok_or(Code::InProgress)?);
    }

    fn query_xfer_backend(_agent: &Agent, handle: &RequestHandle, backend: Out<'_, &Backend>) {
        backend.set(handle_of(handle.get()?.backend()));
    }

    /// `nixl-sys` calls this in a destructor and ignores a failure, so it waits as a drop does.
    fn release_xfer_req(_agent: &Agent, handle: &mut RequestHandle) {
        handle.0.take().ok_or(Code::InvalidParam)?;
    }

    fn destroy_xfer_req(handle: Box<RequestHandle>) {
        if handle.0.is_some() {
            Box::leak(handle);
            return Err(Code::InvalidState);
        }
    }

    fn prep_mem_view_local(agent: &Agent, list: &XferList, view: Out<'_, u64>, args: Option<&OptArgs>) {
        keep(agent.local_view(list, backends(args))?, view);
    }

    fn prep_mem_view_remote(agent: &Agent, list: &RemoteList, view: Out<'_, u64>, args: Option<&OptArgs>) {
        keep(agent.remote_view(list, backends(args))?, view);
    }

    fn release_mem_view(_agent: &Agent, view: u64) {
        let released = views().remove(&view);
        released.ok_or(Code::InvalidParam)?;
    }
}
