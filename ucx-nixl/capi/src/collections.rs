//! The small collections in which calls give their results: names, memory types, parameters,
//! notifications and answers to queries.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use ucx_nixl::{MemType, Params};

use crate::boundary::{Code, Out, Outcome, Text, at, c_string, export};

/// The messages of each sender.
pub type NotifMap = BTreeMap<CString, Vec<Vec<u8>>>;

#[derive(Default)]
pub struct ParamsHandle {
    pub params: Params,
    /// Every string that an iterator has given. `nixl-sys` lets them outlive the iterator.
    lent: Mutex<BTreeSet<CString>>,
}

impl From<Params> for ParamsHandle {
    fn from(params: Params) -> ParamsHandle {
        ParamsHandle { params, lent: Mutex::default() }
    }
}

impl ParamsHandle {
    fn lend(&self, text: &str) -> *const c_char {
        let (mut lent, text) =
            (self.lent.lock().unwrap_or_else(PoisonError::into_inner), c_string(text));
        lent.insert(text.clone());
        lent.get(&text).map_or(ptr::null(), |kept| kept.as_ptr())
    }
}

struct ParamIterator {
    pairs: Vec<(*const c_char, *const c_char)>,
    next: usize,
}

const MEM_TYPE_NAMES: [&CStr; 6] = [c"DRAM", c"VRAM", c"BLOCK", c"OBJECT", c"FILE", c"UNKNOWN"];

fn messages_of<'a>(map: &'a NotifMap, sender: &str) -> Outcome<&'a Vec<Vec<u8>>> {
    map.get(&c_string(sender)).ok_or(Code::InvalidParam)
}

export! {
    fn destroy_string_list(_list: Box<Vec<CString>>) {}

    fn string_list_size(list: &Vec<CString>, size: Out<'_, usize>) {
        size.set(list.len());
    }

    fn string_list_get(list: &Vec<CString>, index: usize, text: Out<'_, *const c_char>) {
        text.set(at(list, index)?.as_ptr());
    }

    fn destroy_mem_list(_list: Box<Vec<MemType>>) {}

    fn mem_list_is_empty(list: &Vec<MemType>, is_empty: Out<'_, bool>) {
        is_empty.set(list.is_empty());
    }

    fn mem_list_size(list: &Vec<MemType>, size: Out<'_, usize>) {
        size.set(list.len());
    }

    fn mem_list_get(list: &Vec<MemType>, index: usize, mem_type: Out<'_, u32>) {
        mem_type.set(*at(list, index)? as u32);
    }

    fn mem_type_to_string(mem_type: u32, name: Out<'_, *const c_char>) {
        name.set(at(&MEM_TYPE_NAMES, mem_type as usize)?.as_ptr());
    }

    fn create_params(params: Out<'_, *mut ParamsHandle>) {
        params.hand_over(ParamsHandle::default());
    }

    fn destroy_params(_params: Box<ParamsHandle>) {}

    fn params_add(handle: &mut ParamsHandle, name: Text<'_>, value: Text<'_>) {
        handle.params.insert(name.into_owned(), value.into_owned());
    }

    fn params_is_empty(handle: &ParamsHandle, is_empty: Out<'_, bool>) {
        is_empty.set(handle.params.is_empty());
    }

    fn params_create_iterator(handle: &ParamsHandle, iterator: Out<'_, *mut ParamIterator>) {
        let pairs = handle.params.iter().map(|(name, value)| (handle.lend(name), handle.lend(value)));
        iterator.hand_over(ParamIterator { pairs: pairs.collect(), next: 0 });
    }

    /// At the end it leaves `name` and `value` as they are.
    fn params_iterator_next(
        iterator: &mut ParamIterator,
        name: Out<'_, *const c_char>,
        value: Out<'_, *const c_char>,
        has_next: Out<'_, bool>,
    ) {
        if let Some(pair) = iterator.pairs.get(iterator.next) {
            name.set(pair.0);
            value.set(pair.1);
            iterator.next += 1;
        }
        has_next.set(iterator.next < iterator.pairs.len());
    }

    fn params_destroy_iterator(_iterator: Box<ParamIterator>) {}

    fn create_notif_map(map: Out<'_, *mut NotifMap>) {
        map.hand_over(NotifMap::new());
    }

    fn destroy_notif_map(_map: Box<NotifMap>) {}

    fn notif_map_size(map: &NotifMap, size: Out<'_, usize>) {
        size.set(map.len());
    }

    fn notif_map_get_agent_at(map: &NotifMap, index: usize, sender: Out<'_, *const c_char>) {
        sender.set(map.keys().nth(index).ok_or(Code::InvalidParam)?.as_ptr());
    }

    fn notif_map_get_notifs_size(map: &NotifMap, sender: Text<'_>, size: Out<'_, usize>) {
        size.set(messages_of(map, &sender)?.len());
    }

    /// The bytes stay the map's.
    fn notif_map_get_notif(
        map: &NotifMap,
        sender: Text<'_>,
        index: usize,
        data: Out<'_, *const u8>,
        len: Out<'_, usize>,
    ) {
        let message = at(messages_of(map, &sender)?, index)?;
        data.set(message.as_ptr());
        len.set(message.len());
    }

    fn notif_map_clear(map: &mut NotifMap) {
        map.clear();
    }

    fn create_query_resp_list(answers: Out<'_, *mut Vec<Option<Params>>>) {
        answers.hand_over(Vec::new());
    }

    fn destroy_query_resp_list(_answers: Box<Vec<Option<Params>>>) {}

    fn query_resp_list_size(answers: &Vec<Option<Params>>, size: Out<'_, usize>) {
        size.set(answers.len());
    }

    fn query_resp_list_has_value(answers: &Vec<Option<Params>>, index: usize, has_value: Out<'_, bool>) {
        has_value.set(at(answers, index)?.is_some());
    }

    fn query_resp_list_get_params(answers: &Vec<Option<Params>>, index: usize, params: Out<'_, *mut ParamsHandle>) {
        params.hand_over(at(answers, index)?.clone().ok_or(Code::InvalidParam)?.into());
    }
}
