//! UCX 1.22's private structs and functions, as a build without statistics has them.

use std::ffi::{c_char, c_int, c_uint, c_void};

use ucx_sys::*;

use crate::ring_format::ID_COUNT;

/// A function that ignores its arguments, and so fits any entry of a table.
pub type Stub = unsafe extern "C" fn() -> ucs_status_t;

/// Declares each struct, and lists its layout for the test against UCX's headers.
macro_rules! mirror {
    ($($name:ident = $c_name:literal { $($field:ident $(= $c_field:literal)?: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        /// Pairs of a C expression and the value that it has here.
        #[cfg(test)]
        pub fn expectations() -> Vec<(String, usize)> {
            let mut all = Vec::new();
            $(
                all.push((format!("sizeof({})", $c_name), size_of::<$name>()));
                $(
                    let field = [$($c_field,)? stringify!($field)][0];
                    let offset = std::mem::offset_of!($name, $field);
                    all.push((format!("offsetof({}, {field})", $c_name), offset));
                    all.push((format!("sizeof((({}*)0)->{field})", $c_name), size_of::<$type>()));
                )*
            )*
            all
        }
    };
}

mirror! {
    Class = "ucs_class_t" {
        name: *const c_char,
        size: usize,
        superclass: *mut Class,
        init: *const c_void,
        cleanup: *const c_void,
    }
    ConfigEntry = "ucs_config_global_list_entry_t" {
        name: *const c_char,
        prefix: *const c_char,
        table: *mut c_void,
        size: usize,
        list: ucs_list_link_t,
        flags: u8,
    }
    Component = "uct_component_t" {
        name: [c_char; UCT_COMPONENT_NAME_MAX as usize],
        query_md_resources: unsafe extern "C" fn(
            *mut Component,
            *mut *mut uct_md_resource_desc_t,
            *mut c_uint,
        ) -> ucs_status_t,
        md_open: unsafe extern "C" fn(
            *mut Component,
            *const c_char,
            *const uct_md_config_t,
            *mut *mut Md,
        ) -> ucs_status_t,
        cm_open: Stub,
        rkey_unpack: Stub,
        rkey_ptr: Stub,
        rkey_release: Stub,
        rkey_compare: Stub,
        md_config: ConfigEntry,
        cm_config: ConfigEntry,
        tl_list: ucs_list_link_t,
        list: ucs_list_link_t,
        flags: u64,
        md_vfs_init: Stub,
    }
    Md = "uct_md_t" {
        ops: *const MdOps,
        component: *mut Component,
    }
    MdOps = "uct_md_ops_t" {
        close: unsafe extern "C" fn(*mut Md),
        query: unsafe extern "C" fn(*mut Md, *mut MdAttributes) -> ucs_status_t,
        mem_alloc: Stub,
        mem_free: Stub,
        mem_advise: Stub,
        mem_reg: Stub,
        mem_dereg: Stub,
        mem_query: Stub,
        mkey_pack: Stub,
        mem_attach: Stub,
        detect_memory_type: Stub,
        mem_elem_pack: Stub,
    }
    MdAttributes = "uct_md_attr_v2_t" {
        field_mask: u64,
        max_alloc: u64,
        max_reg: usize,
        flags: u64,
        reg_mem_types: u64,
        reg_nonblock_mem_types: u64,
        cache_mem_types: u64,
        gva_mem_types: u64,
        detect_mem_types: u64,
        alloc_mem_types: u64,
        access_mem_types: u64,
        dmabuf_mem_types: u64,
        reg_cost: ucs_linear_func_t,
        component_name: [c_char; UCT_COMPONENT_NAME_MAX as usize],
        rkey_packed_size: usize,
        local_cpus: ucs_cpu_set_t,
        exported_mkey_packed_size: usize,
        global_id: [c_char; 256],
        reg_alignment: usize,
        required_mem_flags: u8,
    }
    Tl = "uct_tl_t" {
        name: [c_char; UCT_TL_NAME_MAX as usize],
        query_devices: unsafe extern "C" fn(
            *mut Md,
            *mut *mut DeviceResource,
            *mut c_uint,
        ) -> ucs_status_t,
        iface_open: unsafe extern "C" fn(
            *mut Md,
            uct_worker_h,
            *const uct_iface_params_t,
            *const IfaceConfig,
            *mut uct_iface_h,
        ) -> ucs_status_t,
        config: ConfigEntry,
        list: ucs_list_link_t,
    }
    DeviceResource = "uct_tl_device_resource_t" {
        name: [c_char; UCT_DEVICE_NAME_MAX as usize],
        kind = "type": uct_device_type_t,
        sys_device: ucs_sys_device_t,
    }
    IfaceConfig = "uct_iface_config_t" {
        alloc_methods: [usize; 2],
        failure: c_int,
        max_num_eps: usize,
    }
    AmHandler = "uct_am_handler_t" {
        cb: uct_am_callback_t,
        arg: *mut c_void,
        flags: u32,
    }
    BaseIface = "uct_base_iface_t" {
        public = "super": uct_iface_t,
        internal_ops: *const InternalOps,
        md: *mut Md,
        worker: uct_worker_h,
        am: [AmHandler; ID_COUNT],
        am_tracer: uct_am_tracer_t,
        am_tracer_arg: *mut c_void,
        err_handler: uct_error_handler_t,
        err_handler_arg: *mut c_void,
        err_handler_flags: u32,
        prog: [u32; 2],
        progress_flags: c_uint,
        num_alloc_methods = "config.num_alloc_methods": c_uint,
        alloc_methods = "config.alloc_methods": [uct_alloc_method_t; 5],
        failure_level = "config.failure_level": ucs_log_level_t,
        max_num_eps = "config.max_num_eps": usize,
    }
    BaseEndpoint = "uct_base_ep_t" {
        public = "super": uct_ep_t,
    }
    InternalOps = "uct_iface_internal_ops_t" {
        iface_query_v2: unsafe extern "C" fn(uct_iface_h, *mut IfaceAttributes) -> ucs_status_t,
        iface_estimate_perf: unsafe extern "C" fn(uct_iface_h, *mut c_void) -> ucs_status_t,
        iface_vfs_refresh: Stub,
        ep_query: Stub,
        ep_invalidate: Stub,
        ep_connect_to_ep_v2: Stub,
        iface_is_reachable_v2: unsafe extern "C" fn(uct_iface_h, *const ReachableParams) -> c_int,
        ep_is_connected: unsafe extern "C" fn(uct_ep_h, *const ConnectedParams) -> c_int,
        ep_get_device_ep: Stub,
        ep_put_sgl_zcopy: Stub,
    }
    IfaceAttributes = "uct_iface_attr_v2_t" {
        field_mask: u64,
        max_put_sgl_zcopy_count: usize,
        flags = "cap.flags": u64,
        tx_token_length: usize,
        rx_token_length: usize,
        tx_token: *const c_void,
        rx_token: *mut c_void,
    }
    ReachableParams = "uct_iface_is_reachable_params_t" {
        field_mask: u64,
        device_addr: *const uct_device_addr_t,
        iface_addr: *const uct_iface_addr_t,
        info_string: *mut c_char,
        info_string_length: usize,
        scope: c_uint,
        device_addr_length: usize,
        iface_addr_length: usize,
    }
    ConnectedParams = "uct_ep_is_connected_params_t" {
        field_mask: u64,
        device_addr: *const uct_device_addr_t,
        iface_addr: *const uct_iface_addr_t,
        ep_addr: *const uct_ep_addr_t,
    }
}

/// The bit for `iface_addr` in the masks of [`ReachableParams`] and [`ConnectedParams`].
pub const FIELD_IFACE_ADDR: u64 = 1 << 1;

// UCX has had all of these since 1.13. A newer one would make the loader refuse the program or the
// plug-in on an old UCX, before the version check could explain why.
unsafe extern "C" {
    /// The first field of a larger struct.
    pub static mut ucs_global_opts: ucs_log_component_config_t;
    pub static mut uct_components_list: ucs_list_link_t;
    pub static mut uct_base_iface_t_class: Class;
    pub static mut uct_base_ep_t_class: Class;
    pub static mut uct_iface_config_table: c_void;
    pub static mut uct_md_config_table: c_void;

    pub fn ucs_calloc(count: usize, size: usize, name: *const c_char) -> *mut c_void;
    pub fn ucs_class_call_cleanup_chain(class: *mut Class, object: *mut c_void, limit: c_int);
    pub fn ucs_log_dispatch(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        level: ucs_log_level_t,
        component: *mut ucs_log_component_config_t,
        format: *const c_char,
        ...
    );
    pub fn uct_component_register(component: *mut Component);
    pub fn uct_tl_register(component: *mut Component, tl: *mut Tl);
    pub fn uct_md_query_single_md_resource(
        component: *mut Component,
        resources: *mut *mut uct_md_resource_desc_t,
        count: *mut c_uint,
    ) -> ucs_status_t;
    pub fn uct_base_iface_t_init(
        iface: *mut BaseIface,
        class: *mut Class,
        init_count: *mut c_int,
        ops: *mut uct_iface_ops_t,
        internal_ops: *const InternalOps,
        md: *mut Md,
        worker: uct_worker_h,
        params: *const uct_iface_params_t,
        config: *const IfaceConfig,
    ) -> ucs_status_t;
    pub fn uct_base_iface_progress_enable(iface: uct_iface_h, flags: c_uint);
    pub fn uct_base_iface_progress_disable(iface: uct_iface_h, flags: c_uint);
    pub fn uct_base_iface_estimate_perf(iface: uct_iface_h, out: *mut c_void) -> ucs_status_t;
}
