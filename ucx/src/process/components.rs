//! The transport components that the loaded UCX has.

use std::ffi::c_char;
use std::{ptr, slice};

use ucx_sys as sys;

use super::log;
use crate::error::Result;

/// UCX's list of transport components.
pub(crate) struct Components(*mut sys::uct_component_h, u32);

impl Components {
    pub(crate) fn query() -> Result<Components> {
        let (mut list, mut count) = (ptr::null_mut(), 0);
        // SAFETY: UCX writes the two locals.
        log::explained("listing UCX's transports", || unsafe {
            sys::uct_query_components(&mut list, &mut count)
        })?;
        Ok(Components(list, count))
    }

    /// The components, which live as long as the process.
    pub(crate) fn handles(&self) -> &[sys::uct_component_h] {
        // SAFETY: UCX allocated the list with this many entries.
        unsafe { slice::from_raw_parts(self.0, self.1 as usize) }
    }

    pub(crate) fn find(&self, name: &str) -> Option<sys::uct_component_h> {
        self.handles().iter().copied().find(|&component| {
            let mut attributes = sys::uct_component_attr_t {
                field_mask: sys::UCT_COMPONENT_ATTR_FIELD_NAME.into(),
                ..Default::default()
            };
            // SAFETY: the component is UCX's own, and the query writes only its name.
            unsafe { sys::uct_component_query(component, &mut attributes) };
            name_in(&attributes.name) == name
        })
    }
}

impl Drop for Components {
    fn drop(&mut self) {
        // SAFETY: the list came from `uct_query_components`.
        unsafe { sys::uct_release_component_list(self.0) };
    }
}

/// The text in one of UCX's fixed-size name fields.
pub(crate) fn name_in(field: &[c_char]) -> String {
    let bytes = field.iter().map(|byte| byte.to_ne_bytes()[0]).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
}
