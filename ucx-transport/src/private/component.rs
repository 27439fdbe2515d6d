//! A UCT component with one memory domain, which registers nothing, and one transport.

use std::any::TypeId;
use std::ffi::{CStr, CString, c_char, c_uint};
use std::mem::offset_of;
use std::sync::{Mutex, PoisonError};
use std::{array, io, iter, ptr};

use ucx_sys::*;

use super::base::{Opening, internal_ops};
use super::layout::*;
use super::{Transport, check_ucx, log, nothing, unsupported};
use crate::Device;

/// Adds `T` to UCX's lists.
///
/// # Safety
///
/// No other thread uses those lists meanwhile, except through this function.
pub unsafe fn register<T: Transport>() -> io::Result<()> {
    static REGISTERED: Mutex<Vec<TypeId>> = Mutex::new(Vec::new());
    let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
    if registered.contains(&TypeId::of::<T>()) {
        return Ok(());
    }
    let (component, tl) = allocate::<T>()?;
    // SAFETY: `allocate` has checked the layouts and its results live for ever. The caller and the
    // lock keep other threads away from the lists.
    unsafe {
        if is_taken(T::NAME) {
            let message = format!("UCX already has a transport `{}`: add it only once", T::NAME);
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
        }
        uct_component_register(component);
        uct_tl_register(component, tl);
    }
    registered.push(TypeId::of::<T>());
    Ok(())
}

/// A component for `T` that is on none of UCX's lists, so that making one is safe at any time.
pub fn component<T: Transport>() -> io::Result<uct_component_h> {
    let (component, tl) = allocate::<T>()?;
    // SAFETY: both are new, and so ours alone.
    unsafe { ucs_list_insert_before(&raw mut (*component).tl_list, &raw mut (*tl).list) };
    Ok(component.cast())
}

/// # Safety
///
/// UCX has the expected layouts, and nothing changes its lists meanwhile.
unsafe fn is_taken(name: &str) -> bool {
    // SAFETY: the lists are rings of links inside live components and transports.
    unsafe {
        let matches = |text: *const c_char| CStr::from_ptr(text).to_bytes() == name.as_bytes();
        let links = |head: *mut ucs_list_link_t| {
            iter::successors(Some((*head).next), |&link| Some((*link).next))
                .take_while(move |&link| link != head)
        };
        links(&raw mut uct_components_list).any(|link| {
            let component = link.byte_sub(offset_of!(Component, list)).cast::<Component>();
            matches((*component).name.as_ptr())
                || links(&raw mut (*component).tl_list)
                    .map(|link| link.byte_sub(offset_of!(Tl, list)).cast::<Tl>())
                    .any(|tl| matches((*tl).name.as_ptr()))
        })
    }
}

/// UCX cannot forget a component, so these are never freed.
fn allocate<T: Transport>() -> io::Result<(*mut Component, *mut Tl)> {
    check_name(T::NAME)?;
    check_ucx()?;
    let text = |text: String| CString::new(text).unwrap_or_default().into_raw().cast_const();
    let settings = |what: &str, table, size| ConfigEntry {
        name: text(format!("{} {what}", T::NAME)),
        prefix: text(format!("{}_", T::NAME.to_ascii_uppercase())),
        table,
        size,
        list: ucs_list_link_t::default(),
        flags: 0,
    };
    let component = Box::into_raw(Box::new(Component {
        name: c_array(T::NAME),
        query_md_resources: uct_md_query_single_md_resource,
        md_open,
        cm_open: unsupported,
        rkey_unpack: unsupported,
        rkey_ptr: unsupported,
        rkey_release: nothing,
        rkey_compare: unsupported,
        md_config: settings("memory domain", &raw mut uct_md_config_table, 1),
        cm_config: settings("connection manager", ptr::null_mut(), 0),
        tl_list: ucs_list_link_t::default(),
        list: ucs_list_link_t::default(),
        flags: 0,
        md_vfs_init: nothing,
    }));
    // SAFETY: the component is new, and never moves.
    unsafe { ucs_list_head_init(&raw mut (*component).tl_list) };
    let tl = Box::into_raw(Box::new(Tl {
        name: c_array(T::NAME),
        query_devices: query_devices::<T>,
        iface_open: iface_open::<T>,
        config: settings("transport", &raw mut uct_iface_config_table, size_of::<IfaceConfig>()),
        list: ucs_list_link_t::default(),
    }));
    Ok((component, tl))
}

/// UCX cuts longer names short, and skips a plug-in whose name has an underscore.
fn check_name(name: &str) -> io::Result<()> {
    let longest = UCT_TL_NAME_MAX as usize - 1;
    let plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    if plain && (1..=longest).contains(&name.len()) {
        return Ok(());
    }
    let message = format!(
        "{name:?} cannot name a transport: use 1 to {longest} lower-case letters and digits"
    );
    Err(io::Error::new(io::ErrorKind::InvalidInput, message))
}

/// `text`, which is shorter than `N`, and zeros.
fn c_array<const N: usize>(text: &str) -> [c_char; N] {
    array::from_fn(|index| text.as_bytes().get(index).map_or(0, |&byte| byte as c_char))
}

unsafe extern "C" fn md_open(
    component: *mut Component,
    _name: *const c_char,
    _config: *const uct_md_config_t,
    out: *mut *mut Md,
) -> ucs_status_t {
    static OPS: MdOps = MdOps {
        close: md_close,
        query: md_query,
        mem_alloc: unsupported,
        mem_free: unsupported,
        mem_advise: unsupported,
        mem_reg: unsupported,
        mem_dereg: unsupported,
        mem_query: unsupported,
        mkey_pack: unsupported,
        mem_attach: unsupported,
        detect_memory_type: unsupported,
        mem_elem_pack: unsupported,
    };
    // SAFETY: UCX passes a place for the result.
    unsafe { *out = Box::into_raw(Box::new(Md { ops: &OPS, component })) };
    UCS_OK
}

unsafe extern "C" fn md_close(md: *mut Md) {
    // SAFETY: `md_open` boxed it, and UCX never uses it again.
    drop(unsafe { Box::from_raw(md) });
}

unsafe extern "C" fn md_query(_md: *mut Md, out: *mut MdAttributes) -> ucs_status_t {
    // SAFETY: UCX passes a zeroed place for the result.
    let attributes = unsafe { &mut *out };
    attributes.access_mem_types = 1 << UCS_MEMORY_TYPE_HOST;
    attributes.reg_alignment = 1;
    attributes.local_cpus.ucs_bits.fill(!0);
    UCS_OK
}

/// The devices whose names UCX can hold.
fn devices<T: Transport>() -> io::Result<Vec<Device>> {
    let devices = T::devices()?;
    let longest = UCT_DEVICE_NAME_MAX as usize - 1;
    let fits = |name: &str| (1..=longest).contains(&name.len()) && !name.contains('\0');
    match devices.iter().find(|device| !fits(&device.name)) {
        Some(Device { name, .. }) => Err(io::Error::other(format!(
            "the device name {name:?} must have 1 to {longest} bytes"
        ))),
        None => Ok(devices),
    }
}

unsafe extern "C" fn query_devices<T: Transport>(
    _md: *mut Md,
    out: *mut *mut DeviceResource,
    count: *mut c_uint,
) -> ucs_status_t {
    let devices = match devices::<T>() {
        Ok(devices) => devices,
        Err(cause) => {
            log(UCS_LOG_LEVEL_WARN, T::NAME, format_args!("cannot list devices: {cause}"));
            return UCS_ERR_NO_DEVICE;
        }
    };
    // SAFETY: the array has room for every device, and comes from the allocator with which UCX
    // frees it. UCX passes places for the results.
    unsafe {
        let (len, size) = (devices.len().max(1), size_of::<DeviceResource>());
        let array = ucs_calloc(len, size, c"devices".as_ptr()).cast::<DeviceResource>();
        if array.is_null() {
            return UCS_ERR_NO_MEMORY;
        }
        for (index, device) in devices.iter().enumerate() {
            array.add(index).write(DeviceResource {
                name: c_array(&device.name),
                kind: if device.same_host_only { UCT_DEVICE_TYPE_SHM } else { UCT_DEVICE_TYPE_NET },
                sys_device: UCS_SYS_DEVICE_ID_UNKNOWN as ucs_sys_device_t,
            });
        }
        (*out, *count) = (array, devices.len() as c_uint);
    }
    UCS_OK
}

unsafe extern "C" fn iface_open<T: Transport>(
    md: *mut Md,
    worker: uct_worker_h,
    params: *const uct_iface_params_t,
    config: *const IfaceConfig,
    out: *mut uct_iface_h,
) -> ucs_status_t {
    // SAFETY: UCX finds a transport only by the names in device mode, and passes its settings.
    let (name, config) =
        unsafe { (CStr::from_ptr((*params).mode.device.as_ref().dev_name), &*config) };
    let opened = devices::<T>().and_then(|devices| {
        let device = devices.into_iter().find(|device| device.name.as_bytes() == name.to_bytes());
        let opening = Opening { md, worker, params, config, internal_ops: internal_ops::<T>() };
        T::open(device.ok_or_else(|| io::Error::other("there is no such device"))?, opening)
    });
    match opened {
        Ok(iface) => {
            // SAFETY: UCX passes a place for the result.
            unsafe { *out = iface };
            UCS_OK
        }
        Err(cause) => {
            log(UCS_LOG_LEVEL_ERROR, T::NAME, format_args!("cannot open {name:?}: {cause}"));
            UCS_ERR_NO_DEVICE
        }
    }
}
