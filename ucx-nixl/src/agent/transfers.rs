//! The agent's calls that prepare lists and make requests.

use std::fmt;

use ucx_agent::XferDlistHandle;

use super::{Agent, is_among, no_backend_for};
use crate::backend::Backend;
use crate::error::{Result, Status};
use crate::list::{List, MemType};
use crate::request::{Request, Work};
use crate::{StridedDescriptor, XferDescriptor, XferOp, posix};

/// What a request can be given beside its blocks.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The backends to choose from.
    pub backends: Vec<Backend>,
    /// What the peer is sent once the data has arrived.
    pub notification: Option<Vec<u8>>,
    /// Has telemetry count blocks as they were given. They are merged all the same.
    pub skip_merge: bool,
}

/// A list that has been checked by each backend that has all of its blocks.
pub struct PreparedList {
    /// It is empty for the local side.
    agent_name: String,
    len: usize,
    ucx: Option<XferDlistHandle>,
    posix: Option<posix::Blocks>,
}

impl Agent {
    /// Checks blocks against the registrations of agent `name`. The empty name makes a local side.
    pub fn prepare(
        &self,
        name: &str,
        mem_type: MemType,
        blocks: impl ExactSizeIterator<Item = StridedDescriptor> + Clone,
        backends: &[Backend],
    ) -> Result<PreparedList> {
        let ucx =
            self.ucx_for(mem_type, backends).map(|ucx| ucx.prepare(name, mem_type, blocks.clone()));
        // For POSIX, the local side is memory and the remote side is this agent's files.
        let is_for_posix = name.is_empty() || name == self.name;
        let posix = self.posix_for(mem_type, backends).filter(|_| is_for_posix);
        let posix = posix.map(|posix| posix.prepare(mem_type, blocks));
        let len = match (&ucx, &posix) {
            (Some(Ok(list)), _) => list.len(),
            (_, Some(Ok(list))) => list.len(),
            (Some(Err(error)), _) | (_, Some(Err(error))) => return Err(error.clone()),
            (None, None) => return Err(no_backend_for(mem_type, Status::NotFound)),
        };
        let (ucx, posix) = (ucx.and_then(Result::ok), posix.and_then(Result::ok));
        Ok(PreparedList { agent_name: name.to_owned(), len, ucx, posix })
    }

    /// A request that pairs the blocks of two prepared lists by index.
    pub fn make_request(
        &self,
        op: XferOp,
        local: (&PreparedList, &[usize]),
        remote: (&PreparedList, &[usize]),
        options: Options,
    ) -> Result<Request> {
        let (count, remote_count) = (local.1.len(), remote.1.len());
        let problem = if !local.0.agent_name.is_empty() || remote.0.agent_name.is_empty() {
            "prepare the local list under the empty name, and the remote one under its agent's"
                .into()
        } else if count == 0 || count != remote_count {
            format!(
                "{count} local and {remote_count} remote indices make no pairs: give as many of each"
            )
        } else if let Some(problem) =
            stray_index("local", local).or_else(|| stray_index("remote", remote))
        {
            problem
        } else {
            return self.pair(op, local, remote, options, Status::InvalidParam);
        };
        Err(Status::InvalidParam.because(problem))
    }

    /// A request that pairs the blocks of two plain lists in order.
    pub fn create_request(
        &self,
        op: XferOp,
        local: &List<XferDescriptor>,
        remote: &List<XferDescriptor>,
        peer: &str,
        options: Options,
    ) -> Result<Request> {
        if !local.descs.iter().map(|it| it.len).eq(remote.descs.iter().map(|it| it.len)) {
            let message = "the two lists must have as many blocks, and of the same sizes";
            return Err(Status::InvalidParam.because(message));
        }
        if peer.is_empty() {
            return Err(Status::NotFound.because("a request needs its remote agent's name"));
        }
        let prepare = |name, list: &List<XferDescriptor>| {
            let blocks = list.descs.iter().map(|&block| block.into());
            self.prepare(name, list.mem_type, blocks, &options.backends)
        };
        let (remote, local) = (prepare(peer, remote)?, prepare("", local)?);
        let all = Vec::from_iter(0..local.len);
        let options = Options { skip_merge: true, ..options };
        self.pair(op, (&local, &all), (&remote, &all), options, Status::NotFound)
    }

    fn pair(
        &self,
        op: XferOp,
        (local, here): (&PreparedList, &[usize]),
        (remote, there): (&PreparedList, &[usize]),
        options: Options,
        without_backend: Status,
    ) -> Result<Request> {
        let work = if let Some(ucx) = self.ucx_among(&options.backends)
            && let (Some(local_list), Some(remote_list)) = (&local.ucx, &remote.ucx)
        {
            Work::Ucx {
                request: ucx.agent.make_xfer_req(op, local_list, here, remote_list, there)?,
                agent: ucx.agent.clone(),
                peer: remote.agent_name.clone(),
                counts_merged: !options.skip_merge,
            }
        } else if let Some((posix, _)) = self.posix.get()
            && is_among(Backend::Posix, &options.backends)
            && let (Some(memory), Some(files)) = (&local.posix, &remote.posix)
        {
            Work::Posix(posix.plan(op, (memory, here), (files, there))?)
        } else {
            return Err(
                without_backend.because("no one backend has the blocks of both sides registered")
            );
        };
        Request::new(work, options.notification, self.meter.clone())
    }
}

fn stray_index(side: &str, (list, indices): (&PreparedList, &[usize])) -> Option<String> {
    let index = *indices.iter().find(|&&index| index >= list.len)?;
    // A front end passes a negative index as it is.
    Some(format!("{side} index {} is outside a list of {} blocks", index as isize, list.len))
}

impl fmt::Debug for PreparedList {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("PreparedList").field("len", &self.len).finish_non_exhaustive()
    }
}
