//! Metadata and notifications.

use ucx_nixl::{Agent, List, MemType};

use crate::boundary::{Array, Code, Out, Text, c_string, export};
use crate::collections::NotifMap;
use crate::lists::{RegList, XferList};
use crate::options::{OptArgs, backends, route};

export! {
    fn get_local_md(agent: &Agent, data: Out<'_, *mut u8>, len: Out<'_, usize>) {
        let blob = agent.metadata()?;
        data.copy(&blob)?;
        len.set(blob.len());
    }

    fn get_local_partial_md(
        agent: &Agent,
        list: &RegList,
        data: Out<'_, *mut u8>,
        len: Out<'_, usize>,
        args: Option<&OptArgs>,
    ) {
        let blob = agent.partial_metadata(list, false, backends(args))?;
        data.copy(&blob)?;
        len.set(blob.len());
    }

    fn load_remote_md(agent: &Agent, data: Array<u8>, len: usize, name: Out<'_, *mut u8>) {
        // SAFETY: that is its length.
        let blob = Some(unsafe { data.with_len(len) }?).filter(|blob| !blob.is_empty());
        name.copy(c_string(&agent.load_metadata(blob.ok_or(Code::InvalidParam)?)?).as_bytes_with_nul())?;
    }

    fn invalidate_remote_md(agent: &Agent, name: Text<'_>) {
        agent.forget_peer(&name)?;
    }

    fn check_remote_md(agent: &Agent, name: Text<'_>, blocks: Option<&XferList>) {
        let none = List { mem_type: MemType::Dram, descs: Vec::new() };
        agent.knows(&name, blocks.unwrap_or(&none)).then_some(()).ok_or(Code::NotFound)?;
    }

    fn agent_make_connection(agent: &Agent, name: Text<'_>, args: Option<&OptArgs>) {
        agent.connect(&name, backends(args))?;
    }

    fn send_local_md(agent: &Agent, args: Option<&OptArgs>) {
        agent.send_metadata(route(args))?;
    }

    fn send_local_partial_md(agent: &Agent, list: &RegList, args: Option<&OptArgs>) {
        agent.send_partial_metadata(list, false, backends(args), route(args))?;
    }

    fn fetch_remote_md(agent: &Agent, name: Text<'_>, args: Option<&OptArgs>) {
        agent.fetch_metadata(&name, route(args))?;
    }

    fn invalidate_local_md(agent: &Agent, args: Option<&OptArgs>) {
        agent.withdraw_metadata(route(args))?;
    }

    fn gen_notif(agent: &Agent, name: Text<'_>, data: Array<u8>, len: usize, args: Option<&OptArgs>) {
        // SAFETY: that is its length.
        agent.notify(&name, unsafe { data.with_len(len) }?, backends(args))?;
    }

    fn get_notifs(agent: &Agent, map: &mut NotifMap, args: Option<&OptArgs>) {
        for notification in agent.notifications(backends(args))? {
            map.entry(c_string(notification.sender())).or_default().push(notification.into_message());
        }
    }
}
