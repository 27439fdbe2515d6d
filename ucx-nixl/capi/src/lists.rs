//! The three kinds of descriptor list.

use std::fmt::Debug;

use ucx_nixl::{List, MemType, NULL_AGENT, RegDescriptor, RemoteDescriptor, XferDescriptor};

use crate::boundary::{Array, Code, Out, Outcome, Text, export};

pub type XferList = List<XferDescriptor>;
pub type RegList = List<RegDescriptor>;
pub type RemoteList = List<Option<RemoteDescriptor>>;

/// An empty list. `nixl-sys` also makes lists of the type "unknown". That is taken as `Block`,
/// which no backend here supports either.
fn empty<D>(code: u32) -> Outcome<List<D>> {
    const UNKNOWN: u32 = 5;
    let mem_type = if code == UNKNOWN { MemType::Block } else { MemType::from_code(code)? };
    Ok(List { mem_type, descs: Vec::new() })
}

fn remove<D>(list: &mut List<D>, index: i32) -> Outcome {
    // NIXL throws here, and its C wrapper reports that as a backend error.
    let index =
        usize::try_from(index).ok().filter(|&it| it < list.descs.len()).ok_or(Code::Backend)?;
    list.descs.remove(index);
    Ok(())
}

fn resize<D: Clone + From<XferDescriptor>>(list: &mut List<D>, len: usize) -> Outcome {
    list.descs.try_reserve(len.saturating_sub(list.descs.len())).map_err(|_| Code::Backend)?;
    list.descs.resize(len, XferDescriptor { addr: 0, len: 0, dev_id: 0 }.into());
    Ok(())
}

fn print<D: Debug>(list: &List<D>) {
    println!("{list:x?}");
}

export! {
    fn create_xfer_dlist(mem_type: u32, list: Out<'_, *mut XferList>) {
        list.hand_over(empty(mem_type)?);
    }

    fn destroy_xfer_dlist(_list: Box<XferList>) {}

    fn xfer_dlist_get_type(list: &XferList, mem_type: Out<'_, u32>) {
        mem_type.set(list.mem_type as u32);
    }

    fn xfer_dlist_add_desc(list: &mut XferList, addr: usize, len: usize, dev_id: u64) {
        list.descs.push(XferDescriptor { addr, len, dev_id });
    }

    fn xfer_dlist_desc_count(list: &XferList, count: Out<'_, usize>) {
        count.set(list.descs.len());
    }

    fn xfer_dlist_len(list: &XferList, len: Out<'_, usize>) {
        len.set(list.descs.len());
    }

    fn xfer_dlist_is_empty(list: &XferList, is_empty: Out<'_, bool>) {
        is_empty.set(list.descs.is_empty());
    }

    fn xfer_dlist_trim(list: &mut XferList) {
        list.descs.shrink_to_fit();
    }

    fn xfer_dlist_rem_desc(list: &mut XferList, index: i32) {
        remove(list, index)?;
    }

    fn xfer_dlist_clear(list: &mut XferList) {
        list.descs.clear();
    }

    fn xfer_dlist_resize(list: &mut XferList, len: usize) {
        resize(list, len)?;
    }

    fn xfer_dlist_print(list: &XferList) {
        print(list);
    }

    fn create_reg_dlist(mem_type: u32, list: Out<'_, *mut RegList>) {
        list.hand_over(empty(mem_type)?);
    }

    fn destroy_reg_dlist(_list: Box<RegList>) {}

    fn reg_dlist_get_type(list: &RegList, mem_type: Out<'_, u32>) {
        mem_type.set(list.mem_type as u32);
    }

    fn reg_dlist_add_desc(
        list: &mut RegList,
        addr: usize,
        len: usize,
        dev_id: u64,
        metadata: Array<u8>,
        metadata_len: usize,
    ) {
        // SAFETY: that is its length.
        let metadata = unsafe { metadata.with_len(metadata_len) }?.into();
        list.descs.push(RegDescriptor { addr, len, dev_id, metadata });
    }

    fn reg_dlist_desc_count(list: &RegList, count: Out<'_, usize>) {
        count.set(list.descs.len());
    }

    fn reg_dlist_is_empty(list: &RegList, is_empty: Out<'_, bool>) {
        is_empty.set(list.descs.is_empty());
    }

    fn reg_dlist_trim(list: &mut RegList) {
        list.descs.shrink_to_fit();
    }

    fn reg_dlist_rem_desc(list: &mut RegList, index: i32) {
        remove(list, index)?;
    }

    fn reg_dlist_clear(list: &mut RegList) {
        list.descs.clear();
    }

    fn reg_dlist_resize(list: &mut RegList, len: usize) {
        resize(list, len)?;
    }

    fn reg_dlist_print(list: &RegList) {
        print(list);
    }

    fn create_remote_dlist(mem_type: u32, list: Out<'_, *mut RemoteList>) {
        list.hand_over(empty(mem_type)?);
    }

    fn destroy_remote_dlist(_list: Box<RemoteList>) {}

    fn remote_dlist_add_desc(list: &mut RemoteList, addr: usize, len: usize, dev_id: u64, agent: Option<Text<'_>>) {
        let range = XferDescriptor { addr, len, dev_id };
        let agent = agent.filter(|name| name != NULL_AGENT);
        list.descs.push(agent.map(|name| RemoteDescriptor { range, agent: name.into_owned() }));
    }
}
