use libc::{FILE, sockaddr, sockaddr_storage, socklen_t};

#[derive(PartialEq, Eq, Copy, Clone, Debug, Hash)]
#[repr(C, align(8))]
pub struct __BindgenOpaqueArray8<T>(pub T);
impl<T: Copy + Default, const N: usize> Default for __BindgenOpaqueArray8<[T; N]> {
    fn default() -> Self {
        Self([<T as Default>::default(); N])
    }
}
#[repr(C)]
pub struct __BindgenUnionField<T>(::std::marker::PhantomData<T>);
impl<T> __BindgenUnionField<T> {
    #[inline]
    pub const fn new() -> Self {
        __BindgenUnionField(::std::marker::PhantomData)
    }
    #[inline]
    pub const unsafe fn as_ref(&self) -> &T {
        unsafe { ::std::mem::transmute(self) }
    }
    #[inline]
    pub const unsafe fn as_mut(&mut self) -> &mut T {
        unsafe { ::std::mem::transmute(self) }
    }
}
impl<T> ::std::default::Default for __BindgenUnionField<T> {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}
impl<T> ::std::clone::Clone for __BindgenUnionField<T> {
    #[inline]
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> ::std::marker::Copy for __BindgenUnionField<T> {}
impl<T> ::std::fmt::Debug for __BindgenUnionField<T> {
    fn fmt(&self, fmt: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
        fmt.write_str("__BindgenUnionField")
    }
}
impl<T> ::std::hash::Hash for __BindgenUnionField<T> {
    fn hash<H: ::std::hash::Hasher>(&self, _state: &mut H) {}
}
impl<T> ::std::cmp::PartialEq for __BindgenUnionField<T> {
    fn eq(&self, _other: &__BindgenUnionField<T>) -> bool {
        true
    }
}
impl<T> ::std::cmp::Eq for __BindgenUnionField<T> {}
pub const UCS_ALLOCA_MAX_SIZE: u32 = 1200;
pub const UCP_ENTITY_NAME_MAX: u32 = 32;
pub const UCP_VERSION_MAJOR_SHIFT: u32 = 24;
pub const UCP_VERSION_MINOR_SHIFT: u32 = 16;
pub const UCP_API_MAJOR: u32 = 1;
pub const UCP_API_MINOR: u32 = 22;
pub const UCS_CPU_SETSIZE: u32 = 1024;
pub const UCT_COMPONENT_NAME_MAX: u32 = 16;
pub const UCT_MD_GLOBAL_ID_MAX: u32 = 256;
pub const UCT_TL_NAME_MAX: u32 = 10;
pub const UCT_MD_NAME_MAX: u32 = 16;
pub const UCT_DEVICE_NAME_MAX: u32 = 32;
pub const UCT_PENDING_REQ_PRIV_LEN: u32 = 40;
pub const UCT_TAG_PRIV_LEN: u32 = 32;
pub const UCT_AM_ID_BITS: u32 = 5;
pub const UCT_DMABUF_FD_INVALID: i32 = -1;
pub const UCS_CALLBACKQ_FAST_COUNT: u32 = 7;
pub const UCS_CALLBACKQ_ID_NULL: i32 = -1;
pub const UCT_VERNO_MAJOR: u32 = 1;
pub const UCT_VERNO_MINOR: u32 = 22;
pub const UCT_VERNO_PATCH: u32 = 0;
pub const UCT_VERNO_EXTRA: &[u8; 1] = b"\0";
pub const UCT_VERNO_STRING: &[u8; 7] = b"1.22.0\0";
pub const UCT_SCM_VERSION: &[u8; 8] = b"8a6b06f\0";
pub const UCT_SCM_BRANCH: &[u8; 1] = b"\0";
pub const UCT_MINOR_BIT: u32 = 16;
pub const UCT_MAJOR_BIT: u32 = 24;
pub const UCT_API: u32 = 18219008;
pub const UCS_NUMA_NODE_DEFAULT: u32 = 0;
pub const UCS_NUMA_NODE_UNDEFINED: i32 = -1;
pub const UCS_SYS_DEVICE_ID_MAX: u32 = 255;
pub const UCS_SYS_DEVICE_ID_UNKNOWN: u32 = 255;
pub const UCS_SYS_DEVICE_USER_VALUE_EMPTY: i32 = -1;
pub const UCS_SYS_BDF_NAME_MAX: u32 = 16;
pub const UCT_TL_RESOURCE_DESC_FMT: &[u8; 6] = b"%s/%s\0";
pub const UCS_MEMORY_TYPE_HOST: ucs_memory_type = 0;
pub const UCS_MEMORY_TYPE_CUDA: ucs_memory_type = 1;
pub const UCS_MEMORY_TYPE_CUDA_MANAGED: ucs_memory_type = 2;
pub const UCS_MEMORY_TYPE_ROCM: ucs_memory_type = 3;
pub const UCS_MEMORY_TYPE_ROCM_MANAGED: ucs_memory_type = 4;
pub const UCS_MEMORY_TYPE_RDMA: ucs_memory_type = 5;
pub const UCS_MEMORY_TYPE_ZE_HOST: ucs_memory_type = 6;
pub const UCS_MEMORY_TYPE_ZE_DEVICE: ucs_memory_type = 7;
pub const UCS_MEMORY_TYPE_ZE_MANAGED: ucs_memory_type = 8;
pub const UCS_MEMORY_TYPE_GAUDI: ucs_memory_type = 9;
pub const UCS_MEMORY_TYPE_LAST: ucs_memory_type = 10;
pub const UCS_MEMORY_TYPE_UNKNOWN: ucs_memory_type = 10;
pub type ucs_memory_type = ::std::os::raw::c_uint;
pub use self::ucs_memory_type as ucs_memory_type_t;
pub const UCS_MEM_FLAG_REGISTRABLE: ucs_mem_flags = 1;
pub type ucs_mem_flags = ::std::os::raw::c_uint;
pub use self::ucs_mem_flags as ucs_mem_flags_t;
pub const UCS_OK: ucs_status_t = 0;
pub const UCS_INPROGRESS: ucs_status_t = 1;
pub const UCS_ERR_NO_MESSAGE: ucs_status_t = -1;
pub const UCS_ERR_NO_RESOURCE: ucs_status_t = -2;
pub const UCS_ERR_IO_ERROR: ucs_status_t = -3;
pub const UCS_ERR_NO_MEMORY: ucs_status_t = -4;
pub const UCS_ERR_INVALID_PARAM: ucs_status_t = -5;
pub const UCS_ERR_UNREACHABLE: ucs_status_t = -6;
pub const UCS_ERR_INVALID_ADDR: ucs_status_t = -7;
pub const UCS_ERR_NOT_IMPLEMENTED: ucs_status_t = -8;
pub const UCS_ERR_MESSAGE_TRUNCATED: ucs_status_t = -9;
pub const UCS_ERR_NO_PROGRESS: ucs_status_t = -10;
pub const UCS_ERR_BUFFER_TOO_SMALL: ucs_status_t = -11;
pub const UCS_ERR_NO_ELEM: ucs_status_t = -12;
pub const UCS_ERR_SOME_CONNECTS_FAILED: ucs_status_t = -13;
pub const UCS_ERR_NO_DEVICE: ucs_status_t = -14;
pub const UCS_ERR_BUSY: ucs_status_t = -15;
pub const UCS_ERR_CANCELED: ucs_status_t = -16;
pub const UCS_ERR_SHMEM_SEGMENT: ucs_status_t = -17;
pub const UCS_ERR_ALREADY_EXISTS: ucs_status_t = -18;
pub const UCS_ERR_OUT_OF_RANGE: ucs_status_t = -19;
pub const UCS_ERR_TIMED_OUT: ucs_status_t = -20;
pub const UCS_ERR_EXCEEDS_LIMIT: ucs_status_t = -21;
pub const UCS_ERR_UNSUPPORTED: ucs_status_t = -22;
pub const UCS_ERR_REJECTED: ucs_status_t = -23;
pub const UCS_ERR_NOT_CONNECTED: ucs_status_t = -24;
pub const UCS_ERR_CONNECTION_RESET: ucs_status_t = -25;
pub const UCS_ERR_FIRST_LINK_FAILURE: ucs_status_t = -40;
pub const UCS_ERR_LAST_LINK_FAILURE: ucs_status_t = -59;
pub const UCS_ERR_FIRST_ENDPOINT_FAILURE: ucs_status_t = -60;
pub const UCS_ERR_ENDPOINT_TIMEOUT: ucs_status_t = -80;
pub const UCS_ERR_LAST_ENDPOINT_FAILURE: ucs_status_t = -89;
pub const UCS_ERR_LAST: ucs_status_t = -100;
pub type ucs_status_t = ::std::os::raw::c_schar;
pub type ucs_status_ptr_t = *mut ::std::os::raw::c_void;
pub const UCS_LOG_LEVEL_FATAL: ucs_log_level_t = 0;
pub const UCS_LOG_LEVEL_ERROR: ucs_log_level_t = 1;
pub const UCS_LOG_LEVEL_WARN: ucs_log_level_t = 2;
pub const UCS_LOG_LEVEL_DIAG: ucs_log_level_t = 3;
pub const UCS_LOG_LEVEL_INFO: ucs_log_level_t = 4;
pub const UCS_LOG_LEVEL_DEBUG: ucs_log_level_t = 5;
pub const UCS_LOG_LEVEL_TRACE: ucs_log_level_t = 6;
pub const UCS_LOG_LEVEL_TRACE_REQ: ucs_log_level_t = 7;
pub const UCS_LOG_LEVEL_TRACE_DATA: ucs_log_level_t = 8;
pub const UCS_LOG_LEVEL_TRACE_ASYNC: ucs_log_level_t = 9;
pub const UCS_LOG_LEVEL_TRACE_FUNC: ucs_log_level_t = 10;
pub const UCS_LOG_LEVEL_TRACE_POLL: ucs_log_level_t = 11;
pub const UCS_LOG_LEVEL_LAST: ucs_log_level_t = 12;
pub const UCS_LOG_LEVEL_PRINT: ucs_log_level_t = 13;
pub type ucs_log_level_t = ::std::os::raw::c_uint;
pub const UCS_ASYNC_MODE_SIGNAL: ucs_async_mode_t = 0;
pub const UCS_ASYNC_MODE_THREAD: ucs_async_mode_t = 1;
pub const UCS_ASYNC_MODE_THREAD_SPINLOCK: ucs_async_mode_t = 1;
pub const UCS_ASYNC_MODE_THREAD_MUTEX: ucs_async_mode_t = 2;
pub const UCS_ASYNC_MODE_POLL: ucs_async_mode_t = 3;
pub const UCS_ASYNC_MODE_LAST: ucs_async_mode_t = 4;
pub type ucs_async_mode_t = ::std::os::raw::c_uint;
pub const UCS_NO: ucs_ternary_auto_value = 0;
pub const UCS_YES: ucs_ternary_auto_value = 1;
pub const UCS_TRY: ucs_ternary_auto_value = 2;
pub const UCS_AUTO: ucs_ternary_auto_value = 3;
pub const UCS_TERNARY_LAST: ucs_ternary_auto_value = 4;
pub type ucs_ternary_auto_value = ::std::os::raw::c_uint;
pub use self::ucs_ternary_auto_value as ucs_ternary_auto_value_t;
pub const UCS_CONFIG_OFF: ucs_on_off_auto_value = 0;
pub const UCS_CONFIG_ON: ucs_on_off_auto_value = 1;
pub const UCS_CONFIG_AUTO: ucs_on_off_auto_value = 2;
pub const UCS_CONFIG_ON_OFF_LAST: ucs_on_off_auto_value = 3;
pub type ucs_on_off_auto_value = ::std::os::raw::c_uint;
pub use self::ucs_on_off_auto_value as ucs_on_off_auto_value_t;
pub const UCS_HANDLE_ERROR_BACKTRACE: ucs_handle_error_t = 0;
pub const UCS_HANDLE_ERROR_FREEZE: ucs_handle_error_t = 1;
pub const UCS_HANDLE_ERROR_DEBUG: ucs_handle_error_t = 2;
pub const UCS_HANDLE_ERROR_NONE: ucs_handle_error_t = 3;
pub const UCS_HANDLE_ERROR_LAST: ucs_handle_error_t = 4;
pub type ucs_handle_error_t = ::std::os::raw::c_uint;
pub const UCS_CONFIG_PRINT_CONFIG: ucs_config_print_flags_t = 1;
pub const UCS_CONFIG_PRINT_HEADER: ucs_config_print_flags_t = 2;
pub const UCS_CONFIG_PRINT_DOC: ucs_config_print_flags_t = 4;
pub const UCS_CONFIG_PRINT_HIDDEN: ucs_config_print_flags_t = 8;
pub const UCS_CONFIG_PRINT_COMMENT_DEFAULT: ucs_config_print_flags_t = 16;
pub type ucs_config_print_flags_t = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucs_config_names_array_t {
    pub names: *mut *mut ::std::os::raw::c_char,
    pub count: ::std::os::raw::c_uint,
    pub truncated: ::std::os::raw::c_uint,
}
impl Default for ucs_config_names_array_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const UCS_CONFIG_ALLOW_LIST_ALLOW_ALL: ucs_config_allow_list_mode_t = 0;
pub const UCS_CONFIG_ALLOW_LIST_ALLOW: ucs_config_allow_list_mode_t = 1;
pub const UCS_CONFIG_ALLOW_LIST_NEGATE: ucs_config_allow_list_mode_t = 2;
pub type ucs_config_allow_list_mode_t = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucs_config_allow_list_t {
    pub array: ucs_config_names_array_t,
    pub mode: ucs_config_allow_list_mode_t,
}
impl Default for ucs_config_allow_list_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
pub struct ucs_sock_addr {
    pub addr: *const sockaddr,
    pub addrlen: socklen_t,
}
impl Default for ucs_sock_addr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucs_sock_addr_t = ucs_sock_addr;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucs_log_component_config {
    pub log_level: ucs_log_level_t,
    pub name: [::std::os::raw::c_char; 16usize],
    pub file_filter: *const ::std::os::raw::c_char,
}
impl Default for ucs_log_component_config {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucs_log_component_config_t = ucs_log_component_config;
pub type ucp_tag_recv_info_t = ucp_tag_recv_info;
pub type ucp_am_recv_param_t = ucp_am_recv_param;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_context {
    _unused: [u8; 0],
}
pub type ucp_context_h = *mut ucp_context;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_config {
    _unused: [u8; 0],
}
pub type ucp_config_t = ucp_config;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_ep {
    _unused: [u8; 0],
}
pub type ucp_ep_h = *mut ucp_ep;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_conn_request {
    _unused: [u8; 0],
}
pub type ucp_conn_request_h = *mut ucp_conn_request;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_address {
    _unused: [u8; 0],
}
pub type ucp_address_t = ucp_address;
pub const UCP_ERR_HANDLING_MODE_NONE: ucp_err_handling_mode_t = 0;
pub const UCP_ERR_HANDLING_MODE_PEER: ucp_err_handling_mode_t = 1;
pub const UCP_ERR_HANDLING_MODE_FAILOVER: ucp_err_handling_mode_t = 2;
pub type ucp_err_handling_mode_t = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_rkey {
    _unused: [u8; 0],
}
pub type ucp_rkey_h = *mut ucp_rkey;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_mem {
    _unused: [u8; 0],
}
pub type ucp_mem_h = *mut ucp_mem;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_listener {
    _unused: [u8; 0],
}
pub type ucp_listener_h = *mut ucp_listener;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_mem_attr {
    pub field_mask: u64,
    pub address: *mut ::std::os::raw::c_void,
    pub length: usize,
    pub mem_type: ucs_memory_type_t,
}
impl Default for ucp_mem_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_mem_attr_t = ucp_mem_attr;
pub const UCP_MEM_ATTR_FIELD_ADDRESS: ucp_mem_attr_field = 1;
pub const UCP_MEM_ATTR_FIELD_LENGTH: ucp_mem_attr_field = 2;
pub const UCP_MEM_ATTR_FIELD_MEM_TYPE: ucp_mem_attr_field = 4;
pub type ucp_mem_attr_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_worker {
    _unused: [u8; 0],
}
pub type ucp_worker_h = *mut ucp_worker;
pub type ucp_tag_t = u64;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_recv_desc {
    _unused: [u8; 0],
}
pub type ucp_tag_message_h = *mut ucp_recv_desc;
pub type ucp_datatype_t = u64;
pub type ucp_request_init_callback_t =
    ::std::option::Option<unsafe extern "C" fn(request: *mut ::std::os::raw::c_void)>;
pub type ucp_request_cleanup_callback_t =
    ::std::option::Option<unsafe extern "C" fn(request: *mut ::std::os::raw::c_void)>;
pub type ucp_send_callback_t = ::std::option::Option<
    unsafe extern "C" fn(request: *mut ::std::os::raw::c_void, status: ucs_status_t),
>;
pub type ucp_send_nbx_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        request: *mut ::std::os::raw::c_void,
        status: ucs_status_t,
        user_data: *mut ::std::os::raw::c_void,
    ),
>;
pub type ucp_err_handler_cb_t = ::std::option::Option<
    unsafe extern "C" fn(arg: *mut ::std::os::raw::c_void, ep: ucp_ep_h, status: ucs_status_t),
>;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_err_handler {
    pub cb: ucp_err_handler_cb_t,
    pub arg: *mut ::std::os::raw::c_void,
}
impl Default for ucp_err_handler {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_err_handler_t = ucp_err_handler;
pub type ucp_listener_accept_callback_t =
    ::std::option::Option<unsafe extern "C" fn(ep: ucp_ep_h, arg: *mut ::std::os::raw::c_void)>;
pub type ucp_listener_conn_callback_t = ::std::option::Option<
    unsafe extern "C" fn(conn_request: ucp_conn_request_h, arg: *mut ::std::os::raw::c_void),
>;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_listener_conn_handler {
    pub cb: ucp_listener_conn_callback_t,
    pub arg: *mut ::std::os::raw::c_void,
}
impl Default for ucp_listener_conn_handler {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_listener_conn_handler_t = ucp_listener_conn_handler;
pub type ucp_stream_recv_callback_t = ::std::option::Option<
    unsafe extern "C" fn(request: *mut ::std::os::raw::c_void, status: ucs_status_t, length: usize),
>;
pub type ucp_stream_recv_nbx_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        request: *mut ::std::os::raw::c_void,
        status: ucs_status_t,
        length: usize,
        user_data: *mut ::std::os::raw::c_void,
    ),
>;
pub type ucp_tag_recv_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        request: *mut ::std::os::raw::c_void,
        status: ucs_status_t,
        info: *mut ucp_tag_recv_info_t,
    ),
>;
pub type ucp_tag_recv_nbx_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        request: *mut ::std::os::raw::c_void,
        status: ucs_status_t,
        tag_info: *const ucp_tag_recv_info_t,
        user_data: *mut ::std::os::raw::c_void,
    ),
>;
pub type ucp_am_recv_data_nbx_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        request: *mut ::std::os::raw::c_void,
        status: ucs_status_t,
        length: usize,
        user_data: *mut ::std::os::raw::c_void,
    ),
>;
pub const UCP_WAKEUP_RMA: ucp_wakeup_event_types = 1;
pub const UCP_WAKEUP_AMO: ucp_wakeup_event_types = 2;
pub const UCP_WAKEUP_TAG_SEND: ucp_wakeup_event_types = 4;
pub const UCP_WAKEUP_TAG_RECV: ucp_wakeup_event_types = 8;
pub const UCP_WAKEUP_TX: ucp_wakeup_event_types = 1024;
pub const UCP_WAKEUP_RX: ucp_wakeup_event_types = 2048;
pub const UCP_WAKEUP_EDGE: ucp_wakeup_event_types = 65536;
pub type ucp_wakeup_event_types = ::std::os::raw::c_uint;
pub use self::ucp_wakeup_event_types as ucp_wakeup_event_t;
pub type ucp_am_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        data: *mut ::std::os::raw::c_void,
        length: usize,
        reply_ep: ucp_ep_h,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_t,
>;
pub type ucp_am_recv_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        header: *const ::std::os::raw::c_void,
        header_length: usize,
        data: *mut ::std::os::raw::c_void,
        length: usize,
        param: *const ucp_am_recv_param_t,
    ) -> ucs_status_t,
>;
#[repr(C)]
pub struct ucp_ep_params {
    pub field_mask: u64,
    pub address: *const ucp_address_t,
    pub err_mode: ucp_err_handling_mode_t,
    pub err_handler: ucp_err_handler_t,
    pub user_data: *mut ::std::os::raw::c_void,
    pub flags: ::std::os::raw::c_uint,
    pub sockaddr: ucs_sock_addr_t,
    pub conn_request: ucp_conn_request_h,
    pub name: *const ::std::os::raw::c_char,
    pub local_sockaddr: ucs_sock_addr_t,
}
impl Default for ucp_ep_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_ep_params_t = ucp_ep_params;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_transport_entry_t {
    pub transport_name: *const ::std::os::raw::c_char,
    pub device_name: *const ::std::os::raw::c_char,
}
impl Default for ucp_transport_entry_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_transports_t {
    pub entries: *mut ucp_transport_entry_t,
    pub num_entries: ::std::os::raw::c_uint,
    pub entry_size: usize,
}
impl Default for ucp_transports_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug)]
pub struct ucp_device_local_mem_list {
    _unused: [u8; 0],
}
pub type ucp_device_local_mem_list_h = *mut ucp_device_local_mem_list;
#[repr(C)]
#[derive(Debug)]
pub struct ucp_device_remote_mem_list {
    _unused: [u8; 0],
}
pub type ucp_device_remote_mem_list_h = *mut ucp_device_remote_mem_list;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_listener_accept_handler {
    pub cb: ucp_listener_accept_callback_t,
    pub arg: *mut ::std::os::raw::c_void,
}
impl Default for ucp_listener_accept_handler {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_listener_accept_handler_t = ucp_listener_accept_handler;
pub const UCP_ATOMIC_POST_OP_ADD: ucp_atomic_post_op_t = 0;
pub const UCP_ATOMIC_POST_OP_AND: ucp_atomic_post_op_t = 1;
pub const UCP_ATOMIC_POST_OP_OR: ucp_atomic_post_op_t = 2;
pub const UCP_ATOMIC_POST_OP_XOR: ucp_atomic_post_op_t = 3;
pub const UCP_ATOMIC_POST_OP_LAST: ucp_atomic_post_op_t = 4;
pub type ucp_atomic_post_op_t = ::std::os::raw::c_uint;
pub const UCP_ATOMIC_FETCH_OP_FADD: ucp_atomic_fetch_op_t = 0;
pub const UCP_ATOMIC_FETCH_OP_SWAP: ucp_atomic_fetch_op_t = 1;
pub const UCP_ATOMIC_FETCH_OP_CSWAP: ucp_atomic_fetch_op_t = 2;
pub const UCP_ATOMIC_FETCH_OP_FAND: ucp_atomic_fetch_op_t = 3;
pub const UCP_ATOMIC_FETCH_OP_FOR: ucp_atomic_fetch_op_t = 4;
pub const UCP_ATOMIC_FETCH_OP_FXOR: ucp_atomic_fetch_op_t = 5;
pub const UCP_ATOMIC_FETCH_OP_LAST: ucp_atomic_fetch_op_t = 6;
pub type ucp_atomic_fetch_op_t = ::std::os::raw::c_uint;
pub const UCP_EP_CLOSE_MODE_FORCE: ucp_ep_close_mode = 0;
pub const UCP_EP_CLOSE_MODE_FLUSH: ucp_ep_close_mode = 1;
pub type ucp_ep_close_mode = ::std::os::raw::c_uint;
pub const UCS_THREAD_MODE_SINGLE: ucs_thread_mode_t = 0;
pub const UCS_THREAD_MODE_SERIALIZED: ucs_thread_mode_t = 1;
pub const UCS_THREAD_MODE_MULTI: ucs_thread_mode_t = 2;
pub const UCS_THREAD_MODE_LAST: ucs_thread_mode_t = 3;
pub type ucs_thread_mode_t = ::std::os::raw::c_uint;
pub type ucs_cpu_mask_t = ::std::os::raw::c_ulong;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucs_cpu_set_t {
    pub ucs_bits: [ucs_cpu_mask_t; 16usize],
}
pub const UCP_PARAM_FIELD_FEATURES: ucp_params_field = 1;
pub const UCP_PARAM_FIELD_REQUEST_SIZE: ucp_params_field = 2;
pub const UCP_PARAM_FIELD_REQUEST_INIT: ucp_params_field = 4;
pub const UCP_PARAM_FIELD_REQUEST_CLEANUP: ucp_params_field = 8;
pub const UCP_PARAM_FIELD_TAG_SENDER_MASK: ucp_params_field = 16;
pub const UCP_PARAM_FIELD_MT_WORKERS_SHARED: ucp_params_field = 32;
pub const UCP_PARAM_FIELD_ESTIMATED_NUM_EPS: ucp_params_field = 64;
pub const UCP_PARAM_FIELD_ESTIMATED_NUM_PPN: ucp_params_field = 128;
pub const UCP_PARAM_FIELD_NAME: ucp_params_field = 256;
pub const UCP_PARAM_FIELD_NODE_LOCAL_ID: ucp_params_field = 512;
pub type ucp_params_field = ::std::os::raw::c_uint;
pub const UCP_FEATURE_TAG: ucp_feature = 1;
pub const UCP_FEATURE_RMA: ucp_feature = 2;
pub const UCP_FEATURE_AMO32: ucp_feature = 4;
pub const UCP_FEATURE_AMO64: ucp_feature = 8;
pub const UCP_FEATURE_WAKEUP: ucp_feature = 16;
pub const UCP_FEATURE_STREAM: ucp_feature = 32;
pub const UCP_FEATURE_AM: ucp_feature = 64;
pub const UCP_FEATURE_EXPORTED_MEMH: ucp_feature = 128;
pub const UCP_FEATURE_DEVICE: ucp_feature = 256;
pub type ucp_feature = ::std::os::raw::c_uint;
pub const UCP_WORKER_PARAM_FIELD_THREAD_MODE: ucp_worker_params_field = 1;
pub const UCP_WORKER_PARAM_FIELD_CPU_MASK: ucp_worker_params_field = 2;
pub const UCP_WORKER_PARAM_FIELD_EVENTS: ucp_worker_params_field = 4;
pub const UCP_WORKER_PARAM_FIELD_USER_DATA: ucp_worker_params_field = 8;
pub const UCP_WORKER_PARAM_FIELD_EVENT_FD: ucp_worker_params_field = 16;
pub const UCP_WORKER_PARAM_FIELD_FLAGS: ucp_worker_params_field = 32;
pub const UCP_WORKER_PARAM_FIELD_NAME: ucp_worker_params_field = 64;
pub const UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT: ucp_worker_params_field = 128;
pub const UCP_WORKER_PARAM_FIELD_CLIENT_ID: ucp_worker_params_field = 256;
pub type ucp_worker_params_field = ::std::os::raw::c_uint;
pub const UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK: ucp_worker_flags_t = 1;
pub type ucp_worker_flags_t = ::std::os::raw::c_uint;
pub const UCP_LISTENER_PARAM_FIELD_SOCK_ADDR: ucp_listener_params_field = 1;
pub const UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER: ucp_listener_params_field = 2;
pub const UCP_LISTENER_PARAM_FIELD_CONN_HANDLER: ucp_listener_params_field = 4;
pub type ucp_listener_params_field = ::std::os::raw::c_uint;
pub const UCP_WORKER_ADDRESS_FLAG_NET_ONLY: ucp_worker_address_flags_t = 1;
pub type ucp_worker_address_flags_t = ::std::os::raw::c_uint;
pub const UCP_EP_PARAM_FIELD_REMOTE_ADDRESS: ucp_ep_params_field = 1;
pub const UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE: ucp_ep_params_field = 2;
pub const UCP_EP_PARAM_FIELD_ERR_HANDLER: ucp_ep_params_field = 4;
pub const UCP_EP_PARAM_FIELD_USER_DATA: ucp_ep_params_field = 8;
pub const UCP_EP_PARAM_FIELD_SOCK_ADDR: ucp_ep_params_field = 16;
pub const UCP_EP_PARAM_FIELD_FLAGS: ucp_ep_params_field = 32;
pub const UCP_EP_PARAM_FIELD_CONN_REQUEST: ucp_ep_params_field = 64;
pub const UCP_EP_PARAM_FIELD_NAME: ucp_ep_params_field = 128;
pub const UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR: ucp_ep_params_field = 256;
pub type ucp_ep_params_field = ::std::os::raw::c_uint;
pub const UCP_EP_PARAMS_FLAGS_CLIENT_SERVER: ucp_ep_params_flags_field = 1;
pub const UCP_EP_PARAMS_FLAGS_NO_LOOPBACK: ucp_ep_params_flags_field = 2;
pub const UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID: ucp_ep_params_flags_field = 4;
pub type ucp_ep_params_flags_field = ::std::os::raw::c_uint;
pub const UCP_EP_CLOSE_FLAG_FORCE: ucp_ep_close_flags_t = 1;
pub type ucp_ep_close_flags_t = ::std::os::raw::c_uint;
pub const UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE: ucp_ep_perf_param_field = 1;
pub type ucp_ep_perf_param_field = ::std::os::raw::c_uint;
pub use self::ucp_ep_perf_param_field as ucp_ep_perf_param_field_t;
pub const UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME: ucp_ep_perf_attr_field = 1;
pub type ucp_ep_perf_attr_field = ::std::os::raw::c_uint;
pub use self::ucp_ep_perf_attr_field as ucp_ep_perf_attr_field_t;
pub const UCP_MEM_MAP_PARAM_FIELD_ADDRESS: ucp_mem_map_params_field = 1;
pub const UCP_MEM_MAP_PARAM_FIELD_LENGTH: ucp_mem_map_params_field = 2;
pub const UCP_MEM_MAP_PARAM_FIELD_FLAGS: ucp_mem_map_params_field = 4;
pub const UCP_MEM_MAP_PARAM_FIELD_PROT: ucp_mem_map_params_field = 8;
pub const UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE: ucp_mem_map_params_field = 16;
pub const UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER: ucp_mem_map_params_field = 32;
pub type ucp_mem_map_params_field = ::std::os::raw::c_uint;
pub const UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS: ucp_mem_advise_params_field = 1;
pub const UCP_MEM_ADVISE_PARAM_FIELD_LENGTH: ucp_mem_advise_params_field = 2;
pub const UCP_MEM_ADVISE_PARAM_FIELD_ADVICE: ucp_mem_advise_params_field = 4;
pub type ucp_mem_advise_params_field = ::std::os::raw::c_uint;
pub const UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL: ucp_lib_attr_field = 1;
pub type ucp_lib_attr_field = ::std::os::raw::c_uint;
pub const UCP_ATTR_FIELD_REQUEST_SIZE: ucp_context_attr_field = 1;
pub const UCP_ATTR_FIELD_THREAD_MODE: ucp_context_attr_field = 2;
pub const UCP_ATTR_FIELD_MEMORY_TYPES: ucp_context_attr_field = 4;
pub const UCP_ATTR_FIELD_NAME: ucp_context_attr_field = 8;
pub const UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE: ucp_context_attr_field = 16;
pub type ucp_context_attr_field = ::std::os::raw::c_uint;
pub const UCP_WORKER_ATTR_FIELD_THREAD_MODE: ucp_worker_attr_field = 1;
pub const UCP_WORKER_ATTR_FIELD_ADDRESS: ucp_worker_attr_field = 2;
pub const UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS: ucp_worker_attr_field = 4;
pub const UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER: ucp_worker_attr_field = 8;
pub const UCP_WORKER_ATTR_FIELD_NAME: ucp_worker_attr_field = 16;
pub const UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING: ucp_worker_attr_field = 32;
pub type ucp_worker_attr_field = ::std::os::raw::c_uint;
pub const UCP_WORKER_ADDRESS_ATTR_FIELD_UID: ucp_worker_address_attr_field = 1;
pub type ucp_worker_address_attr_field = ::std::os::raw::c_uint;
pub const UCP_LISTENER_ATTR_FIELD_SOCKADDR: ucp_listener_attr_field = 1;
pub type ucp_listener_attr_field = ::std::os::raw::c_uint;
pub const UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR: ucp_conn_request_attr_field = 1;
pub const UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID: ucp_conn_request_attr_field = 2;
pub type ucp_conn_request_attr_field = ::std::os::raw::c_uint;
pub const UCP_DATATYPE_CONTIG: ucp_dt_type = 0;
pub const UCP_DATATYPE_STRIDED: ucp_dt_type = 1;
pub const UCP_DATATYPE_IOV: ucp_dt_type = 2;
pub const UCP_DATATYPE_SGL: ucp_dt_type = 4;
pub const UCP_DATATYPE_GENERIC: ucp_dt_type = 7;
pub const UCP_DATATYPE_SHIFT: ucp_dt_type = 3;
pub const UCP_DATATYPE_CLASS_MASK: ucp_dt_type = 7;
pub type ucp_dt_type = ::std::os::raw::c_uint;
pub const UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE: ucp_datatype_attr_field = 1;
pub const UCP_DATATYPE_ATTR_FIELD_BUFFER: ucp_datatype_attr_field = 2;
pub const UCP_DATATYPE_ATTR_FIELD_COUNT: ucp_datatype_attr_field = 4;
pub type ucp_datatype_attr_field = ::std::os::raw::c_uint;
pub const UCP_MEM_MAP_NONBLOCK: _bindgen_ty_4 = 1;
pub const UCP_MEM_MAP_ALLOCATE: _bindgen_ty_4 = 2;
pub const UCP_MEM_MAP_FIXED: _bindgen_ty_4 = 4;
pub const UCP_MEM_MAP_SYMMETRIC_RKEY: _bindgen_ty_4 = 8;
pub const UCP_MEM_MAP_LOCK: _bindgen_ty_4 = 16;
pub type _bindgen_ty_4 = ::std::os::raw::c_uint;
pub const UCP_MEM_MAP_PROT_LOCAL_READ: _bindgen_ty_5 = 1;
pub const UCP_MEM_MAP_PROT_LOCAL_WRITE: _bindgen_ty_5 = 2;
pub const UCP_MEM_MAP_PROT_REMOTE_READ: _bindgen_ty_5 = 256;
pub const UCP_MEM_MAP_PROT_REMOTE_WRITE: _bindgen_ty_5 = 512;
pub type _bindgen_ty_5 = ::std::os::raw::c_uint;
pub const UCP_AM_FLAG_WHOLE_MSG: ucp_am_cb_flags = 1;
pub const UCP_AM_FLAG_PERSISTENT_DATA: ucp_am_cb_flags = 2;
pub type ucp_am_cb_flags = ::std::os::raw::c_uint;
pub const UCP_AM_SEND_FLAG_REPLY: ucp_send_am_flags = 1;
pub const UCP_AM_SEND_FLAG_EAGER: ucp_send_am_flags = 2;
pub const UCP_AM_SEND_FLAG_RNDV: ucp_send_am_flags = 4;
pub const UCP_AM_SEND_FLAG_COPY_HEADER: ucp_send_am_flags = 8;
pub const UCP_AM_SEND_REPLY: ucp_send_am_flags = 1;
pub type ucp_send_am_flags = ::std::os::raw::c_uint;
pub const UCP_CB_PARAM_FLAG_DATA: ucp_cb_param_flags = 1;
pub type ucp_cb_param_flags = ::std::os::raw::c_uint;
pub const UCP_ATOMIC_OP_ADD: ucp_atomic_op_t = 0;
pub const UCP_ATOMIC_OP_SWAP: ucp_atomic_op_t = 1;
pub const UCP_ATOMIC_OP_CSWAP: ucp_atomic_op_t = 2;
pub const UCP_ATOMIC_OP_AND: ucp_atomic_op_t = 3;
pub const UCP_ATOMIC_OP_OR: ucp_atomic_op_t = 4;
pub const UCP_ATOMIC_OP_XOR: ucp_atomic_op_t = 5;
pub const UCP_ATOMIC_OP_LAST: ucp_atomic_op_t = 6;
pub type ucp_atomic_op_t = ::std::os::raw::c_uint;
pub const UCP_STREAM_RECV_FLAG_WAITALL: ucp_stream_recv_flags_t = 1;
pub type ucp_stream_recv_flags_t = ::std::os::raw::c_uint;
pub const UCP_OP_ATTR_FIELD_REQUEST: ucp_op_attr_t = 1;
pub const UCP_OP_ATTR_FIELD_CALLBACK: ucp_op_attr_t = 2;
pub const UCP_OP_ATTR_FIELD_USER_DATA: ucp_op_attr_t = 4;
pub const UCP_OP_ATTR_FIELD_DATATYPE: ucp_op_attr_t = 8;
pub const UCP_OP_ATTR_FIELD_FLAGS: ucp_op_attr_t = 16;
pub const UCP_OP_ATTR_FIELD_REPLY_BUFFER: ucp_op_attr_t = 32;
pub const UCP_OP_ATTR_FIELD_MEMORY_TYPE: ucp_op_attr_t = 64;
pub const UCP_OP_ATTR_FIELD_RECV_INFO: ucp_op_attr_t = 128;
pub const UCP_OP_ATTR_FIELD_MEMH: ucp_op_attr_t = 256;
pub const UCP_OP_ATTR_FIELD_REMOTE_DATATYPE: ucp_op_attr_t = 512;
pub const UCP_OP_ATTR_FIELD_REMOTE: ucp_op_attr_t = 1024;
pub const UCP_OP_ATTR_FIELD_REMOTE_COUNT: ucp_op_attr_t = 2048;
pub const UCP_OP_ATTR_FLAG_NO_IMM_CMPL: ucp_op_attr_t = 65536;
pub const UCP_OP_ATTR_FLAG_FAST_CMPL: ucp_op_attr_t = 131072;
pub const UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL: ucp_op_attr_t = 262144;
pub const UCP_OP_ATTR_FLAG_MULTI_SEND: ucp_op_attr_t = 524288;
pub type ucp_op_attr_t = ::std::os::raw::c_uint;
pub const UCP_REQUEST_ATTR_FIELD_INFO_STRING: ucp_req_attr_field = 1;
pub const UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE: ucp_req_attr_field = 2;
pub const UCP_REQUEST_ATTR_FIELD_STATUS: ucp_req_attr_field = 4;
pub const UCP_REQUEST_ATTR_FIELD_MEM_TYPE: ucp_req_attr_field = 8;
pub type ucp_req_attr_field = ::std::os::raw::c_uint;
pub const UCP_AM_RECV_ATTR_FIELD_REPLY_EP: ucp_am_recv_attr_t = 1;
pub const UCP_AM_RECV_ATTR_FLAG_DATA: ucp_am_recv_attr_t = 65536;
pub const UCP_AM_RECV_ATTR_FLAG_RNDV: ucp_am_recv_attr_t = 131072;
pub type ucp_am_recv_attr_t = ::std::os::raw::c_uint;
pub const UCP_AM_HANDLER_PARAM_FIELD_ID: ucp_am_handler_param_field = 1;
pub const UCP_AM_HANDLER_PARAM_FIELD_FLAGS: ucp_am_handler_param_field = 2;
pub const UCP_AM_HANDLER_PARAM_FIELD_CB: ucp_am_handler_param_field = 4;
pub const UCP_AM_HANDLER_PARAM_FIELD_ARG: ucp_am_handler_param_field = 8;
pub type ucp_am_handler_param_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_dt_iov {
    pub buffer: *mut ::std::os::raw::c_void,
    pub length: usize,
}
impl Default for ucp_dt_iov {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_dt_iov_t = ucp_dt_iov;
pub const UCP_DT_LOCAL_SGL_FIELD_BUFFERS: ucp_dt_local_sgl_field = 1;
pub const UCP_DT_LOCAL_SGL_FIELD_LENGTHS: ucp_dt_local_sgl_field = 2;
pub const UCP_DT_LOCAL_SGL_FIELD_MEMHS: ucp_dt_local_sgl_field = 4;
pub const UCP_DT_LOCAL_SGL_FIELD_COUNTS: ucp_dt_local_sgl_field = 8;
pub const UCP_DT_LOCAL_SGL_FIELD_STRIDES: ucp_dt_local_sgl_field = 16;
pub type ucp_dt_local_sgl_field = ::std::os::raw::c_uint;
pub const UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS: ucp_dt_remote_sgl_field = 1;
pub const UCP_DT_REMOTE_SGL_FIELD_LENGTHS: ucp_dt_remote_sgl_field = 2;
pub const UCP_DT_REMOTE_SGL_FIELD_RKEYS: ucp_dt_remote_sgl_field = 4;
pub type ucp_dt_remote_sgl_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_dt_local_sgl_t {
    pub field_mask: u64,
    pub buffers: *const *mut ::std::os::raw::c_void,
    pub lengths: *const usize,
    pub memhs: *const ucp_mem_h,
    pub counts: *const usize,
    pub strides: *const usize,
}
impl Default for ucp_dt_local_sgl_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_dt_remote_sgl_t {
    pub field_mask: u64,
    pub remote_addrs: *const u64,
    pub lengths: *const usize,
    pub rkeys: *const ucp_rkey_h,
}
impl Default for ucp_dt_remote_sgl_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucp_generic_dt_ops {
    pub start_pack: ::std::option::Option<
        unsafe extern "C" fn(
            context: *mut ::std::os::raw::c_void,
            buffer: *const ::std::os::raw::c_void,
            count: usize,
        ) -> *mut ::std::os::raw::c_void,
    >,
    pub start_unpack: ::std::option::Option<
        unsafe extern "C" fn(
            context: *mut ::std::os::raw::c_void,
            buffer: *mut ::std::os::raw::c_void,
            count: usize,
        ) -> *mut ::std::os::raw::c_void,
    >,
    pub packed_size:
        ::std::option::Option<unsafe extern "C" fn(state: *mut ::std::os::raw::c_void) -> usize>,
    pub pack: ::std::option::Option<
        unsafe extern "C" fn(
            state: *mut ::std::os::raw::c_void,
            offset: usize,
            dest: *mut ::std::os::raw::c_void,
            max_length: usize,
        ) -> usize,
    >,
    pub unpack: ::std::option::Option<
        unsafe extern "C" fn(
            state: *mut ::std::os::raw::c_void,
            offset: usize,
            src: *const ::std::os::raw::c_void,
            length: usize,
        ) -> ucs_status_t,
    >,
    pub finish: ::std::option::Option<unsafe extern "C" fn(state: *mut ::std::os::raw::c_void)>,
}
pub type ucp_generic_dt_ops_t = ucp_generic_dt_ops;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_datatype_attr {
    pub field_mask: u64,
    pub packed_size: usize,
    pub buffer: *const ::std::os::raw::c_void,
    pub count: usize,
}
impl Default for ucp_datatype_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_datatype_attr_t = ucp_datatype_attr;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_params {
    pub field_mask: u64,
    pub features: u64,
    pub request_size: usize,
    pub request_init: ucp_request_init_callback_t,
    pub request_cleanup: ucp_request_cleanup_callback_t,
    pub tag_sender_mask: u64,
    pub mt_workers_shared: ::std::os::raw::c_int,
    pub estimated_num_eps: usize,
    pub estimated_num_ppn: usize,
    pub name: *const ::std::os::raw::c_char,
    pub node_local_id: usize,
}
impl Default for ucp_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_params_t = ucp_params;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_lib_attr {
    pub field_mask: u64,
    pub max_thread_level: ucs_thread_mode_t,
}
impl Default for ucp_lib_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_lib_attr_t = ucp_lib_attr;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_context_attr {
    pub field_mask: u64,
    pub request_size: usize,
    pub thread_mode: ucs_thread_mode_t,
    pub memory_types: u64,
    pub name: [::std::os::raw::c_char; 32usize],
    pub device_counter_size: usize,
}
impl Default for ucp_context_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_context_attr_t = ucp_context_attr;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_worker_attr {
    pub field_mask: u64,
    pub thread_mode: ucs_thread_mode_t,
    pub address_flags: u32,
    pub address: *mut ucp_address_t,
    pub address_length: usize,
    pub max_am_header: usize,
    pub name: [::std::os::raw::c_char; 32usize],
    pub max_debug_string: usize,
}
impl Default for ucp_worker_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_worker_attr_t = ucp_worker_attr;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucp_rkey_compare_params {
    pub field_mask: u64,
}
pub type ucp_rkey_compare_params_t = ucp_rkey_compare_params;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_worker_params {
    pub field_mask: u64,
    pub thread_mode: ucs_thread_mode_t,
    pub cpu_mask: ucs_cpu_set_t,
    pub events: ::std::os::raw::c_uint,
    pub user_data: *mut ::std::os::raw::c_void,
    pub event_fd: ::std::os::raw::c_int,
    pub flags: u64,
    pub name: *const ::std::os::raw::c_char,
    pub am_alignment: usize,
    pub client_id: u64,
}
impl Default for ucp_worker_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_worker_params_t = ucp_worker_params;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucp_worker_address_attr {
    pub field_mask: u64,
    pub worker_uid: u64,
}
pub type ucp_worker_address_attr_t = ucp_worker_address_attr;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucp_ep_evaluate_perf_param_t {
    pub field_mask: u64,
    pub message_size: usize,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucp_ep_evaluate_perf_attr_t {
    pub field_mask: u64,
    pub estimated_time: f64,
}
#[repr(C)]
pub struct ucp_listener_attr {
    pub field_mask: u64,
    pub sockaddr: sockaddr_storage,
}
impl Default for ucp_listener_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_listener_attr_t = ucp_listener_attr;
#[repr(C)]
pub struct ucp_conn_request_attr {
    pub field_mask: u64,
    pub client_address: sockaddr_storage,
    pub client_id: u64,
}
impl Default for ucp_conn_request_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_conn_request_attr_t = ucp_conn_request_attr;
#[repr(C)]
pub struct ucp_listener_params {
    pub field_mask: u64,
    pub sockaddr: ucs_sock_addr_t,
    pub accept_handler: ucp_listener_accept_handler_t,
    pub conn_handler: ucp_listener_conn_handler_t,
}
impl Default for ucp_listener_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_listener_params_t = ucp_listener_params;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_stream_poll_ep {
    pub ep: ucp_ep_h,
    pub user_data: *mut ::std::os::raw::c_void,
    pub flags: ::std::os::raw::c_uint,
    pub reserved: [u8; 16usize],
}
impl Default for ucp_stream_poll_ep {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_stream_poll_ep_t = ucp_stream_poll_ep;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_mem_map_params {
    pub field_mask: u64,
    pub address: *mut ::std::os::raw::c_void,
    pub length: usize,
    pub flags: ::std::os::raw::c_uint,
    pub prot: ::std::os::raw::c_uint,
    pub memory_type: ucs_memory_type_t,
    pub exported_memh_buffer: *const ::std::os::raw::c_void,
}
impl Default for ucp_mem_map_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_mem_map_params_t = ucp_mem_map_params;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucp_tag_recv_info {
    pub sender_tag: ucp_tag_t,
    pub length: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ucp_request_param_t {
    pub op_attr_mask: u32,
    pub flags: u32,
    pub request: *mut ::std::os::raw::c_void,
    pub cb: ucp_request_param_t__bindgen_ty_1,
    pub datatype: ucp_datatype_t,
    pub user_data: *mut ::std::os::raw::c_void,
    pub reply_buffer: *mut ::std::os::raw::c_void,
    pub memory_type: ucs_memory_type_t,
    pub recv_info: ucp_request_param_t__bindgen_ty_2,
    pub memh: ucp_mem_h,
    pub remote_datatype: ucp_datatype_t,
    pub remote: *const ::std::os::raw::c_void,
    pub remote_count: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union ucp_request_param_t__bindgen_ty_1 {
    pub send: ucp_send_nbx_callback_t,
    pub recv: ucp_tag_recv_nbx_callback_t,
    pub recv_stream: ucp_stream_recv_nbx_callback_t,
    pub recv_am: ucp_am_recv_data_nbx_callback_t,
}
impl Default for ucp_request_param_t__bindgen_ty_1 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union ucp_request_param_t__bindgen_ty_2 {
    pub length: *mut usize,
    pub tag_info: *mut ucp_tag_recv_info_t,
}
impl Default for ucp_request_param_t__bindgen_ty_2 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
impl Default for ucp_request_param_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_request_attr_t {
    pub field_mask: u64,
    pub debug_string: *mut ::std::os::raw::c_char,
    pub debug_string_size: usize,
    pub status: ucs_status_t,
    pub mem_type: ucs_memory_type_t,
}
impl Default for ucp_request_attr_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_am_handler_param {
    pub field_mask: u64,
    pub id: ::std::os::raw::c_uint,
    pub flags: u32,
    pub cb: ucp_am_recv_callback_t,
    pub arg: *mut ::std::os::raw::c_void,
}
impl Default for ucp_am_handler_param {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_am_handler_param_t = ucp_am_handler_param;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_am_recv_param {
    pub recv_attr: u64,
    pub reply_ep: ucp_ep_h,
}
impl Default for ucp_am_recv_param {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const UCP_MADV_NORMAL: ucp_mem_advice = 0;
pub const UCP_MADV_WILLNEED: ucp_mem_advice = 1;
pub type ucp_mem_advice = ::std::os::raw::c_uint;
pub use self::ucp_mem_advice as ucp_mem_advice_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_mem_advise_params {
    pub field_mask: u64,
    pub address: *mut ::std::os::raw::c_void,
    pub length: usize,
    pub advice: ucp_mem_advice_t,
}
impl Default for ucp_mem_advise_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_mem_advise_params_t = ucp_mem_advise_params;
pub const UCP_MEMH_PACK_PARAM_FIELD_FLAGS: ucp_memh_pack_params_field = 1;
pub type ucp_memh_pack_params_field = ::std::os::raw::c_uint;
pub const UCP_MEMH_PACK_FLAG_EXPORT: ucp_memh_pack_flags = 1;
pub type ucp_memh_pack_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucp_memh_pack_params {
    pub field_mask: u64,
    pub flags: u64,
}
pub type ucp_memh_pack_params_t = ucp_memh_pack_params;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucp_memh_buffer_release_params {
    pub field_mask: u64,
}
pub type ucp_memh_buffer_release_params_t = ucp_memh_buffer_release_params;
pub const UCP_EP_ATTR_FIELD_NAME: ucp_ep_attr_field = 1;
pub const UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR: ucp_ep_attr_field = 2;
pub const UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR: ucp_ep_attr_field = 4;
pub const UCP_EP_ATTR_FIELD_TRANSPORTS: ucp_ep_attr_field = 8;
pub const UCP_EP_ATTR_FIELD_USER_DATA: ucp_ep_attr_field = 16;
pub type ucp_ep_attr_field = ::std::os::raw::c_uint;
#[repr(C)]
pub struct ucp_ep_attr {
    pub field_mask: u64,
    pub name: [::std::os::raw::c_char; 32usize],
    pub local_sockaddr: sockaddr_storage,
    pub remote_sockaddr: sockaddr_storage,
    pub transports: ucp_transports_t,
    pub user_data: *mut ::std::os::raw::c_void,
}
impl Default for ucp_ep_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_ep_attr_t = ucp_ep_attr;
pub type ucs_time_t = ::std::os::raw::c_ulong;
#[repr(C)]
#[derive(Debug)]
pub struct ucs_sys_event_set {
    _unused: [u8; 0],
}
pub type ucs_sys_event_set_t = ucs_sys_event_set;
pub type ucs_event_set_types_t = u8;
pub type ucs_event_set_handler_t = ::std::option::Option<
    unsafe extern "C" fn(
        callback_data: *mut ::std::os::raw::c_void,
        events: ucs_event_set_types_t,
        arg: *mut ::std::os::raw::c_void,
    ),
>;
pub const UCS_EVENT_SET_EVREAD: ucs_event_set_type_t = 1;
pub const UCS_EVENT_SET_EVWRITE: ucs_event_set_type_t = 2;
pub const UCS_EVENT_SET_EVERR: ucs_event_set_type_t = 4;
pub const UCS_EVENT_SET_EDGE_TRIGGERED: ucs_event_set_type_t = 8;
pub type ucs_event_set_type_t = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug)]
pub struct ucs_async_context {
    _unused: [u8; 0],
}
pub type ucs_async_context_t = ucs_async_context;
pub type ucs_async_event_cb_t = ::std::option::Option<
    unsafe extern "C" fn(
        id: ::std::os::raw::c_int,
        events: ucs_event_set_types_t,
        arg: *mut ::std::os::raw::c_void,
    ),
>;
pub const UCT_AM_TRACE_TYPE_SEND: uct_am_trace_type = 0;
pub const UCT_AM_TRACE_TYPE_RECV: uct_am_trace_type = 1;
pub const UCT_AM_TRACE_TYPE_SEND_DROP: uct_am_trace_type = 2;
pub const UCT_AM_TRACE_TYPE_RECV_DROP: uct_am_trace_type = 3;
pub const UCT_AM_TRACE_TYPE_LAST: uct_am_trace_type = 4;
pub type uct_am_trace_type = ::std::os::raw::c_uint;
pub const UCT_CB_PARAM_FLAG_DESC: uct_cb_param_flags = 1;
pub const UCT_CB_PARAM_FLAG_FIRST: uct_cb_param_flags = 2;
pub const UCT_CB_PARAM_FLAG_MORE: uct_cb_param_flags = 4;
pub type uct_cb_param_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug)]
pub struct uct_component {
    _unused: [u8; 0],
}
pub type uct_component_h = *mut uct_component;
pub type uct_iface_h = *mut uct_iface;
#[repr(C)]
#[derive(Debug)]
pub struct uct_iface_config {
    _unused: [u8; 0],
}
pub type uct_iface_config_t = uct_iface_config;
#[repr(C)]
#[derive(Debug)]
pub struct uct_md_config {
    _unused: [u8; 0],
}
pub type uct_md_config_t = uct_md_config;
#[repr(C)]
#[derive(Debug)]
pub struct uct_cm_config {
    _unused: [u8; 0],
}
pub type uct_cm_config_t = uct_cm_config;
pub type uct_ep_h = *mut uct_ep;
pub type uct_mem_h = *mut ::std::os::raw::c_void;
pub type uct_rkey_t = usize;
#[repr(C)]
#[derive(Debug)]
pub struct uct_md {
    _unused: [u8; 0],
}
pub type uct_md_h = *mut uct_md;
#[repr(C)]
#[derive(Debug)]
pub struct uct_md_ops {
    _unused: [u8; 0],
}
pub type uct_md_ops_t = uct_md_ops;
pub type uct_rkey_ctx_h = *mut ::std::os::raw::c_void;
pub type uct_iface_attr_t = uct_iface_attr;
pub type uct_iface_params_t = uct_iface_params;
#[repr(C)]
#[derive(Debug)]
pub struct uct_ep_attr {
    _unused: [u8; 0],
}
pub type uct_ep_attr_t = uct_ep_attr;
pub type uct_md_attr_t = uct_md_attr;
pub type uct_completion_t = uct_completion;
pub type uct_pending_req_t = uct_pending_req;
pub type uct_worker_h = *mut uct_worker;
pub type uct_md_t = uct_md;
pub use self::uct_am_trace_type as uct_am_trace_type_t;
#[repr(C)]
#[derive(Debug)]
pub struct uct_device_addr {
    _unused: [u8; 0],
}
pub type uct_device_addr_t = uct_device_addr;
#[repr(C)]
#[derive(Debug)]
pub struct uct_iface_addr {
    _unused: [u8; 0],
}
pub type uct_iface_addr_t = uct_iface_addr;
#[repr(C)]
#[derive(Debug)]
pub struct uct_ep_addr {
    _unused: [u8; 0],
}
pub type uct_ep_addr_t = uct_ep_addr;
pub type uct_ep_params_t = uct_ep_params;
pub type uct_ep_connect_params_t = uct_ep_connect_params;
pub type uct_cm_attr_t = uct_cm_attr;
#[repr(C)]
#[derive(Debug)]
pub struct uct_cm {
    _unused: [u8; 0],
}
pub type uct_cm_t = uct_cm;
pub type uct_cm_h = *mut uct_cm_t;
pub type uct_listener_attr_t = uct_listener_attr;
pub type uct_listener_h = *mut uct_listener;
pub type uct_listener_params_t = uct_listener_params;
pub type uct_tag_context_t = uct_tag_context;
pub type uct_tag_t = u64;
pub type uct_worker_cb_id_t = ::std::os::raw::c_int;
pub type uct_conn_request_h = *mut ::std::os::raw::c_void;
#[repr(C)]
#[derive(Debug)]
pub struct uct_device_ep {
    _unused: [u8; 0],
}
pub type uct_device_ep_h = *mut uct_device_ep;
#[repr(C)]
#[derive(Debug)]
pub struct uct_device_mem_elem {
    _unused: [u8; 0],
}
pub type uct_device_mem_elem_t = uct_device_mem_elem;
#[repr(C)]
#[derive(Debug)]
pub struct uct_device_local_mem_elem {
    _unused: [u8; 0],
}
pub type uct_device_local_mem_elem_t = uct_device_local_mem_elem;
#[repr(C)]
#[derive(Debug)]
pub struct uct_device_remote_tl_elem {
    _unused: [u8; 0],
}
pub type uct_device_remote_tl_elem_t = uct_device_remote_tl_elem;
#[repr(C)]
#[derive(Debug)]
pub struct uct_device_remote_mem_elem {
    _unused: [u8; 0],
}
pub type uct_device_remote_mem_elem_t = uct_device_remote_mem_elem;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_iov {
    pub buffer: *mut ::std::os::raw::c_void,
    pub length: usize,
    pub memh: uct_mem_h,
    pub stride: usize,
    pub count: ::std::os::raw::c_uint,
}
impl Default for uct_iov {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_iov_t = uct_iov;
pub const UCT_CM_EP_PRIV_DATA_PACK_ARGS_FIELD_DEVICE_NAME: uct_cm_ep_priv_data_pack_args_field = 1;
pub type uct_cm_ep_priv_data_pack_args_field = ::std::os::raw::c_uint;
pub const UCT_CM_EP_RESOLVE_ARGS_FIELD_DEV_NAME: uct_cm_ep_resolve_args_field = 1;
pub const UCT_CM_EP_RESOLVE_ARGS_FIELD_STATUS: uct_cm_ep_resolve_args_field = 2;
pub type uct_cm_ep_resolve_args_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_cm_ep_priv_data_pack_args {
    pub field_mask: u64,
    pub dev_name: [::std::os::raw::c_char; 32usize],
}
pub type uct_cm_ep_priv_data_pack_args_t = uct_cm_ep_priv_data_pack_args;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_cm_ep_resolve_args {
    pub field_mask: u64,
    pub dev_name: [::std::os::raw::c_char; 32usize],
    pub status: ucs_status_t,
}
impl Default for uct_cm_ep_resolve_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_cm_ep_resolve_args_t = uct_cm_ep_resolve_args;
pub const UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR: uct_cm_remote_data_field = 1;
pub const UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR_LENGTH: uct_cm_remote_data_field = 2;
pub const UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA: uct_cm_remote_data_field = 4;
pub const UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA_LENGTH: uct_cm_remote_data_field = 8;
pub type uct_cm_remote_data_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_cm_remote_data {
    pub field_mask: u64,
    pub dev_addr: *const uct_device_addr_t,
    pub dev_addr_length: usize,
    pub conn_priv_data: *const ::std::os::raw::c_void,
    pub conn_priv_data_length: usize,
}
impl Default for uct_cm_remote_data {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_cm_remote_data_t = uct_cm_remote_data;
pub const UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_DEV_NAME:
    uct_cm_listener_conn_request_args_field = 1;
pub const UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CONN_REQUEST:
    uct_cm_listener_conn_request_args_field = 2;
pub const UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_REMOTE_DATA:
    uct_cm_listener_conn_request_args_field = 4;
pub const UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CLIENT_ADDR:
    uct_cm_listener_conn_request_args_field = 8;
pub type uct_cm_listener_conn_request_args_field = ::std::os::raw::c_uint;
#[repr(C)]
pub struct uct_cm_listener_conn_request_args {
    pub field_mask: u64,
    pub dev_name: [::std::os::raw::c_char; 32usize],
    pub conn_request: uct_conn_request_h,
    pub remote_data: *const uct_cm_remote_data_t,
    pub client_address: ucs_sock_addr_t,
}
impl Default for uct_cm_listener_conn_request_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_cm_listener_conn_request_args_t = uct_cm_listener_conn_request_args;
pub const UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_REMOTE_DATA: uct_cm_ep_client_connect_args_field = 1;
pub const UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_STATUS: uct_cm_ep_client_connect_args_field = 2;
pub type uct_cm_ep_client_connect_args_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_cm_ep_client_connect_args {
    pub field_mask: u64,
    pub remote_data: *const uct_cm_remote_data_t,
    pub status: ucs_status_t,
}
impl Default for uct_cm_ep_client_connect_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_cm_ep_client_connect_args_t = uct_cm_ep_client_connect_args;
pub const UCT_CM_EP_SERVER_CONN_NOTIFY_ARGS_FIELD_STATUS: uct_cm_ep_server_conn_notify_args_field =
    1;
pub type uct_cm_ep_server_conn_notify_args_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_cm_ep_server_conn_notify_args {
    pub field_mask: u64,
    pub status: ucs_status_t,
}
impl Default for uct_cm_ep_server_conn_notify_args {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_cm_ep_server_conn_notify_args_t = uct_cm_ep_server_conn_notify_args;
pub type uct_am_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        data: *mut ::std::os::raw::c_void,
        length: usize,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_t,
>;
pub type uct_am_tracer_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        type_: uct_am_trace_type_t,
        id: u8,
        data: *const ::std::os::raw::c_void,
        length: usize,
        buffer: *mut ::std::os::raw::c_char,
        max: usize,
    ),
>;
pub type uct_completion_callback_t =
    ::std::option::Option<unsafe extern "C" fn(self_: *mut uct_completion_t)>;
pub type uct_pending_callback_t =
    ::std::option::Option<unsafe extern "C" fn(self_: *mut uct_pending_req_t) -> ucs_status_t>;
pub type uct_error_handler_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        ep: uct_ep_h,
        status: ucs_status_t,
    ) -> ucs_status_t,
>;
pub type uct_pending_purge_callback_t = ::std::option::Option<
    unsafe extern "C" fn(self_: *mut uct_pending_req_t, arg: *mut ::std::os::raw::c_void),
>;
pub type uct_pack_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        dest: *mut ::std::os::raw::c_void,
        arg: *mut ::std::os::raw::c_void,
    ) -> usize,
>;
pub type uct_unpack_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        data: *const ::std::os::raw::c_void,
        length: usize,
    ),
>;
pub type uct_sockaddr_conn_request_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        iface: uct_iface_h,
        arg: *mut ::std::os::raw::c_void,
        conn_request: uct_conn_request_h,
        conn_priv_data: *const ::std::os::raw::c_void,
        length: usize,
    ),
>;
pub type uct_cm_listener_conn_request_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        listener: uct_listener_h,
        arg: *mut ::std::os::raw::c_void,
        conn_req_args: *const uct_cm_listener_conn_request_args_t,
    ),
>;
pub type uct_cm_ep_server_conn_notify_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        arg: *mut ::std::os::raw::c_void,
        connect_args: *const uct_cm_ep_server_conn_notify_args_t,
    ),
>;
pub type uct_cm_ep_client_connect_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        arg: *mut ::std::os::raw::c_void,
        connect_args: *const uct_cm_ep_client_connect_args_t,
    ),
>;
pub type uct_ep_disconnect_cb_t =
    ::std::option::Option<unsafe extern "C" fn(ep: uct_ep_h, arg: *mut ::std::os::raw::c_void)>;
pub type uct_cm_ep_priv_data_pack_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        pack_args: *const uct_cm_ep_priv_data_pack_args_t,
        priv_data: *mut ::std::os::raw::c_void,
    ) -> isize,
>;
pub type uct_cm_ep_resolve_callback_t = ::std::option::Option<
    unsafe extern "C" fn(
        user_data: *mut ::std::os::raw::c_void,
        resolve_args: *const uct_cm_ep_resolve_args_t,
    ) -> ucs_status_t,
>;
pub type uct_tag_unexp_eager_cb_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        data: *mut ::std::os::raw::c_void,
        length: usize,
        flags: ::std::os::raw::c_uint,
        stag: uct_tag_t,
        imm: u64,
        context: *mut *mut ::std::os::raw::c_void,
    ) -> ucs_status_t,
>;
pub type uct_tag_unexp_rndv_cb_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg: *mut ::std::os::raw::c_void,
        flags: ::std::os::raw::c_uint,
        stag: u64,
        header: *const ::std::os::raw::c_void,
        header_length: ::std::os::raw::c_uint,
        remote_addr: u64,
        length: usize,
        rkey_buf: *const ::std::os::raw::c_void,
    ) -> ucs_status_t,
>;
pub type uct_async_event_cb_t = ::std::option::Option<
    unsafe extern "C" fn(arg: *mut ::std::os::raw::c_void, flags: ::std::os::raw::c_uint),
>;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucs_list_link {
    pub prev: *mut ucs_list_link,
    pub next: *mut ucs_list_link,
}
impl Default for ucs_list_link {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucs_list_link_t = ucs_list_link;
pub type ucs_callbackq_t = ucs_callbackq;
pub type ucs_callbackq_elem_t = ucs_callbackq_elem;
#[repr(C)]
#[derive(Debug)]
pub struct ucs_callbackq_priv {
    _unused: [u8; 0],
}
pub type ucs_callbackq_priv_t = ucs_callbackq_priv;
pub type ucs_callbackq_key_t = *mut ::std::os::raw::c_void;
pub type ucs_callback_t = ::std::option::Option<
    unsafe extern "C" fn(arg: *mut ::std::os::raw::c_void) -> ::std::os::raw::c_uint,
>;
pub type ucs_callbackq_predicate_t = ::std::option::Option<
    unsafe extern "C" fn(
        elem: *const ucs_callbackq_elem_t,
        arg: *mut ::std::os::raw::c_void,
    ) -> ::std::os::raw::c_int,
>;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucs_callbackq_elem {
    pub cb: ucs_callback_t,
    pub arg: *mut ::std::os::raw::c_void,
}
impl Default for ucs_callbackq_elem {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucs_callbackq {
    pub fast_elems: [ucs_callbackq_elem_t; 8usize],
    pub priv_: *mut ucs_callbackq_priv_t,
}
impl Default for ucs_callbackq {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_ep_put_short_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        buffer: *const ::std::os::raw::c_void,
        length: ::std::os::raw::c_uint,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_put_bcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        pack_cb: uct_pack_callback_t,
        arg: *mut ::std::os::raw::c_void,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> isize,
>;
pub type uct_ep_put_zcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        iov: *const uct_iov_t,
        iovcnt: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_get_short_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        buffer: *mut ::std::os::raw::c_void,
        length: ::std::os::raw::c_uint,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_get_bcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        unpack_cb: uct_unpack_callback_t,
        arg: *mut ::std::os::raw::c_void,
        length: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_get_zcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        iov: *const uct_iov_t,
        iovcnt: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_am_short_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        id: u8,
        header: u64,
        payload: *const ::std::os::raw::c_void,
        length: ::std::os::raw::c_uint,
    ) -> ucs_status_t,
>;
pub type uct_ep_am_short_iov_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        id: u8,
        iov: *const uct_iov_t,
        iovcnt: usize,
    ) -> ucs_status_t,
>;
pub type uct_ep_am_bcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        id: u8,
        pack_cb: uct_pack_callback_t,
        arg: *mut ::std::os::raw::c_void,
        flags: ::std::os::raw::c_uint,
    ) -> isize,
>;
pub type uct_ep_am_zcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        id: u8,
        header: *const ::std::os::raw::c_void,
        header_length: ::std::os::raw::c_uint,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_atomic_cswap64_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        compare: u64,
        swap: u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
        result: *mut u64,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_atomic_cswap32_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        compare: u32,
        swap: u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
        result: *mut u32,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_atomic32_post_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        opcode: ::std::os::raw::c_uint,
        value: u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_atomic64_post_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        opcode: ::std::os::raw::c_uint,
        value: u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_atomic32_fetch_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        opcode: ::std::os::raw::c_uint,
        value: u32,
        result: *mut u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_atomic64_fetch_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        opcode: ::std::os::raw::c_uint,
        value: u64,
        result: *mut u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_tag_eager_short_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        tag: uct_tag_t,
        data: *const ::std::os::raw::c_void,
        length: usize,
    ) -> ucs_status_t,
>;
pub type uct_ep_tag_eager_bcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        tag: uct_tag_t,
        imm: u64,
        pack_cb: uct_pack_callback_t,
        arg: *mut ::std::os::raw::c_void,
        flags: ::std::os::raw::c_uint,
    ) -> isize,
>;
pub type uct_ep_tag_eager_zcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        tag: uct_tag_t,
        imm: u64,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_tag_rndv_zcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        tag: uct_tag_t,
        header: *const ::std::os::raw::c_void,
        header_length: ::std::os::raw::c_uint,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_ptr_t,
>;
pub type uct_ep_tag_rndv_cancel_func_t = ::std::option::Option<
    unsafe extern "C" fn(ep: uct_ep_h, op: *mut ::std::os::raw::c_void) -> ucs_status_t,
>;
pub type uct_ep_tag_rndv_request_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        tag: uct_tag_t,
        header: *const ::std::os::raw::c_void,
        header_length: ::std::os::raw::c_uint,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_t,
>;
pub type uct_iface_tag_recv_zcopy_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        iface: uct_iface_h,
        tag: uct_tag_t,
        tag_mask: uct_tag_t,
        iov: *const uct_iov_t,
        iovcnt: usize,
        ctx: *mut uct_tag_context_t,
    ) -> ucs_status_t,
>;
pub type uct_iface_tag_recv_cancel_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        iface: uct_iface_h,
        ctx: *mut uct_tag_context_t,
        force: ::std::os::raw::c_int,
    ) -> ucs_status_t,
>;
pub type uct_ep_pending_add_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        n: *mut uct_pending_req_t,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_t,
>;
pub type uct_ep_pending_purge_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        cb: uct_pending_purge_callback_t,
        arg: *mut ::std::os::raw::c_void,
    ),
>;
pub type uct_ep_flush_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_fence_func_t = ::std::option::Option<
    unsafe extern "C" fn(ep: uct_ep_h, flags: ::std::os::raw::c_uint) -> ucs_status_t,
>;
pub type uct_ep_check_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_ep_create_func_t = ::std::option::Option<
    unsafe extern "C" fn(params: *const uct_ep_params_t, ep_p: *mut uct_ep_h) -> ucs_status_t,
>;
pub type uct_ep_connect_func_t = ::std::option::Option<
    unsafe extern "C" fn(ep: uct_ep_h, params: *const uct_ep_connect_params_t) -> ucs_status_t,
>;
pub type uct_ep_disconnect_func_t = ::std::option::Option<
    unsafe extern "C" fn(ep: uct_ep_h, flags: ::std::os::raw::c_uint) -> ucs_status_t,
>;
pub type uct_cm_ep_conn_notify_func_t =
    ::std::option::Option<unsafe extern "C" fn(ep: uct_ep_h) -> ucs_status_t>;
pub type uct_ep_destroy_func_t = ::std::option::Option<unsafe extern "C" fn(ep: uct_ep_h)>;
pub type uct_ep_get_address_func_t = ::std::option::Option<
    unsafe extern "C" fn(ep: uct_ep_h, addr: *mut uct_ep_addr_t) -> ucs_status_t,
>;
pub type uct_ep_connect_to_ep_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        ep: uct_ep_h,
        dev_addr: *const uct_device_addr_t,
        ep_addr: *const uct_ep_addr_t,
    ) -> ucs_status_t,
>;
pub type uct_iface_accept_func_t = ::std::option::Option<
    unsafe extern "C" fn(iface: uct_iface_h, conn_request: uct_conn_request_h) -> ucs_status_t,
>;
pub type uct_iface_reject_func_t = ::std::option::Option<
    unsafe extern "C" fn(iface: uct_iface_h, conn_request: uct_conn_request_h) -> ucs_status_t,
>;
pub type uct_iface_flush_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        iface: uct_iface_h,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t,
>;
pub type uct_iface_fence_func_t = ::std::option::Option<
    unsafe extern "C" fn(iface: uct_iface_h, flags: ::std::os::raw::c_uint) -> ucs_status_t,
>;
pub type uct_iface_progress_enable_func_t =
    ::std::option::Option<unsafe extern "C" fn(iface: uct_iface_h, flags: ::std::os::raw::c_uint)>;
pub type uct_iface_progress_disable_func_t =
    ::std::option::Option<unsafe extern "C" fn(iface: uct_iface_h, flags: ::std::os::raw::c_uint)>;
pub type uct_iface_progress_func_t =
    ::std::option::Option<unsafe extern "C" fn(iface: uct_iface_h) -> ::std::os::raw::c_uint>;
pub type uct_iface_event_fd_get_func_t = ::std::option::Option<
    unsafe extern "C" fn(iface: uct_iface_h, fd_p: *mut ::std::os::raw::c_int) -> ucs_status_t,
>;
pub type uct_iface_event_arm_func_t = ::std::option::Option<
    unsafe extern "C" fn(iface: uct_iface_h, events: ::std::os::raw::c_uint) -> ucs_status_t,
>;
pub type uct_iface_close_func_t = ::std::option::Option<unsafe extern "C" fn(iface: uct_iface_h)>;
pub type uct_iface_query_func_t = ::std::option::Option<
    unsafe extern "C" fn(iface: uct_iface_h, iface_attr: *mut uct_iface_attr_t) -> ucs_status_t,
>;
pub type uct_iface_get_device_address_func_t = ::std::option::Option<
    unsafe extern "C" fn(iface: uct_iface_h, addr: *mut uct_device_addr_t) -> ucs_status_t,
>;
pub type uct_iface_get_address_func_t = ::std::option::Option<
    unsafe extern "C" fn(iface: uct_iface_h, addr: *mut uct_iface_addr_t) -> ucs_status_t,
>;
pub type uct_iface_is_reachable_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        iface: uct_iface_h,
        dev_addr: *const uct_device_addr_t,
        iface_addr: *const uct_iface_addr_t,
    ) -> ::std::os::raw::c_int,
>;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_ops {
    pub ep_put_short: uct_ep_put_short_func_t,
    pub ep_put_bcopy: uct_ep_put_bcopy_func_t,
    pub ep_put_zcopy: uct_ep_put_zcopy_func_t,
    pub ep_get_short: uct_ep_get_short_func_t,
    pub ep_get_bcopy: uct_ep_get_bcopy_func_t,
    pub ep_get_zcopy: uct_ep_get_zcopy_func_t,
    pub ep_am_short: uct_ep_am_short_func_t,
    pub ep_am_short_iov: uct_ep_am_short_iov_func_t,
    pub ep_am_bcopy: uct_ep_am_bcopy_func_t,
    pub ep_am_zcopy: uct_ep_am_zcopy_func_t,
    pub ep_atomic_cswap64: uct_ep_atomic_cswap64_func_t,
    pub ep_atomic_cswap32: uct_ep_atomic_cswap32_func_t,
    pub ep_atomic32_post: uct_ep_atomic32_post_func_t,
    pub ep_atomic64_post: uct_ep_atomic64_post_func_t,
    pub ep_atomic32_fetch: uct_ep_atomic32_fetch_func_t,
    pub ep_atomic64_fetch: uct_ep_atomic64_fetch_func_t,
    pub ep_tag_eager_short: uct_ep_tag_eager_short_func_t,
    pub ep_tag_eager_bcopy: uct_ep_tag_eager_bcopy_func_t,
    pub ep_tag_eager_zcopy: uct_ep_tag_eager_zcopy_func_t,
    pub ep_tag_rndv_zcopy: uct_ep_tag_rndv_zcopy_func_t,
    pub ep_tag_rndv_cancel: uct_ep_tag_rndv_cancel_func_t,
    pub ep_tag_rndv_request: uct_ep_tag_rndv_request_func_t,
    pub iface_tag_recv_zcopy: uct_iface_tag_recv_zcopy_func_t,
    pub iface_tag_recv_cancel: uct_iface_tag_recv_cancel_func_t,
    pub ep_pending_add: uct_ep_pending_add_func_t,
    pub ep_pending_purge: uct_ep_pending_purge_func_t,
    pub ep_flush: uct_ep_flush_func_t,
    pub ep_fence: uct_ep_fence_func_t,
    pub ep_check: uct_ep_check_func_t,
    pub ep_create: uct_ep_create_func_t,
    pub ep_connect: uct_ep_connect_func_t,
    pub ep_disconnect: uct_ep_disconnect_func_t,
    pub cm_ep_conn_notify: uct_cm_ep_conn_notify_func_t,
    pub ep_destroy: uct_ep_destroy_func_t,
    pub ep_get_address: uct_ep_get_address_func_t,
    pub ep_connect_to_ep: uct_ep_connect_to_ep_func_t,
    pub iface_accept: uct_iface_accept_func_t,
    pub iface_reject: uct_iface_reject_func_t,
    pub iface_flush: uct_iface_flush_func_t,
    pub iface_fence: uct_iface_fence_func_t,
    pub iface_progress_enable: uct_iface_progress_enable_func_t,
    pub iface_progress_disable: uct_iface_progress_disable_func_t,
    pub iface_progress: uct_iface_progress_func_t,
    pub iface_event_fd_get: uct_iface_event_fd_get_func_t,
    pub iface_event_arm: uct_iface_event_arm_func_t,
    pub iface_close: uct_iface_close_func_t,
    pub iface_query: uct_iface_query_func_t,
    pub iface_get_device_address: uct_iface_get_device_address_func_t,
    pub iface_get_address: uct_iface_get_address_func_t,
    pub iface_is_reachable: uct_iface_is_reachable_func_t,
}
pub type uct_iface_ops_t = uct_iface_ops;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_worker {
    pub progress_q: ucs_callbackq_t,
}
impl Default for uct_worker {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_worker_t = uct_worker;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface {
    pub ops: uct_iface_ops_t,
}
pub type uct_iface_t = uct_iface;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_ep {
    pub iface: uct_iface_h,
}
impl Default for uct_ep {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_ep_t = uct_ep;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_listener {
    pub cm: uct_cm_h,
}
impl Default for uct_listener {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_listener_t = uct_listener;
pub type uct_recv_desc_t = uct_recv_desc;
pub type uct_desc_release_callback_t = ::std::option::Option<
    unsafe extern "C" fn(self_: *mut uct_recv_desc_t, desc: *mut ::std::os::raw::c_void),
>;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_recv_desc {
    pub cb: uct_desc_release_callback_t,
}
pub const UCS_CALLBACKQ_FLAG_FAST: ucs_callbackq_flags = 1;
pub const UCS_CALLBACKQ_FLAG_ONESHOT: ucs_callbackq_flags = 2;
pub type ucs_callbackq_flags = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucs_linear_func_t {
    pub c: f64,
    pub m: f64,
}
pub type ucs_stats_counter_t = u64;
#[repr(C)]
#[derive(Debug)]
pub struct ucs_stats_class {
    _unused: [u8; 0],
}
pub type ucs_stats_class_t = ucs_stats_class;
#[repr(C)]
#[derive(Debug)]
pub struct ucs_stats_node {
    _unused: [u8; 0],
}
pub type ucs_stats_node_t = ucs_stats_node;
#[repr(C)]
#[derive(Debug)]
pub struct ucs_stats_filter_node {
    _unused: [u8; 0],
}
pub type ucs_stats_filter_node_t = ucs_stats_filter_node;
pub const UCS_STATS_FULL: ucs_stats_formats_t = 0;
pub const UCS_STATS_FULL_AGG: ucs_stats_formats_t = 1;
pub const UCS_STATS_SUMMARY: ucs_stats_formats_t = 2;
pub const UCS_STATS_LAST: ucs_stats_formats_t = 3;
pub type ucs_stats_formats_t = ::std::os::raw::c_uint;
pub type ucs_numa_distance_t = ::std::os::raw::c_int;
pub type ucs_numa_node_t = i16;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucs_sys_bus_id {
    pub domain: u16,
    pub bus: u8,
    pub slot: u8,
    pub function: u8,
}
pub type ucs_sys_bus_id_t = ucs_sys_bus_id;
pub type ucs_bus_id_bit_rep_t = i64;
pub type ucs_sys_device_t = u8;
#[repr(C)]
#[derive(Debug)]
pub struct ucs_global_state {
    _unused: [u8; 0],
}
pub type ucs_global_state_t = ucs_global_state;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucs_sys_dev_distance {
    pub latency: f64,
    pub bandwidth: f64,
}
pub type ucs_sys_dev_distance_t = ucs_sys_dev_distance;
pub type ucs_topo_get_distance_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        device1: ucs_sys_device_t,
        device2: ucs_sys_device_t,
        distance: *mut ucs_sys_dev_distance_t,
    ) -> ucs_status_t,
>;
pub type ucs_topo_get_memory_distance_func_t = ::std::option::Option<
    unsafe extern "C" fn(device: ucs_sys_device_t, distance: *mut ucs_sys_dev_distance_t),
>;
pub type ucs_topo_get_memory_distance_for_cpuset_func_t = ::std::option::Option<
    unsafe extern "C" fn(
        device: ucs_sys_device_t,
        cpuset: *const ucs_cpu_set_t,
        distance: *mut ucs_sys_dev_distance_t,
    ),
>;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ucs_sys_topo_ops {
    pub get_distance: ucs_topo_get_distance_func_t,
    pub get_memory_distance: ucs_topo_get_memory_distance_func_t,
    pub get_memory_distance_for_cpuset: ucs_topo_get_memory_distance_for_cpuset_func_t,
}
pub type ucs_sys_topo_ops_t = ucs_sys_topo_ops;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_md_resource_desc {
    pub md_name: [::std::os::raw::c_char; 16usize],
}
pub type uct_md_resource_desc_t = uct_md_resource_desc;
pub const UCT_COMPONENT_ATTR_FIELD_NAME: uct_component_attr_field = 1;
pub const UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT: uct_component_attr_field = 2;
pub const UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES: uct_component_attr_field = 4;
pub const UCT_COMPONENT_ATTR_FIELD_FLAGS: uct_component_attr_field = 8;
pub type uct_component_attr_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_component_attr {
    pub field_mask: u64,
    pub name: [::std::os::raw::c_char; 16usize],
    pub md_resource_count: ::std::os::raw::c_uint,
    pub md_resources: *mut uct_md_resource_desc_t,
    pub flags: u64,
}
impl Default for uct_component_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_component_attr_t = uct_component_attr;
pub const UCT_COMPONENT_FLAG_CM: _bindgen_ty_7 = 1;
pub const UCT_COMPONENT_FLAG_RKEY_PTR: _bindgen_ty_7 = 2;
pub type _bindgen_ty_7 = ::std::os::raw::c_uint;
pub const UCT_DEVICE_TYPE_NET: uct_device_type_t = 0;
pub const UCT_DEVICE_TYPE_SHM: uct_device_type_t = 1;
pub const UCT_DEVICE_TYPE_ACC: uct_device_type_t = 2;
pub const UCT_DEVICE_TYPE_SELF: uct_device_type_t = 3;
pub const UCT_DEVICE_TYPE_LAST: uct_device_type_t = 4;
pub type uct_device_type_t = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_tl_resource_desc {
    pub tl_name: [::std::os::raw::c_char; 10usize],
    pub dev_name: [::std::os::raw::c_char; 32usize],
    pub dev_type: uct_device_type_t,
    pub sys_device: ucs_sys_device_t,
}
impl Default for uct_tl_resource_desc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_tl_resource_desc_t = uct_tl_resource_desc;
pub const UCT_ATOMIC_OP_ADD: uct_atomic_op = 0;
pub const UCT_ATOMIC_OP_AND: uct_atomic_op = 1;
pub const UCT_ATOMIC_OP_OR: uct_atomic_op = 2;
pub const UCT_ATOMIC_OP_XOR: uct_atomic_op = 3;
pub const UCT_ATOMIC_OP_SWAP: uct_atomic_op = 4;
pub const UCT_ATOMIC_OP_CSWAP: uct_atomic_op = 5;
pub const UCT_ATOMIC_OP_LAST: uct_atomic_op = 6;
pub type uct_atomic_op = ::std::os::raw::c_uint;
pub use self::uct_atomic_op as uct_atomic_op_t;
pub const UCT_ALLOC_METHOD_THP: uct_alloc_method_t = 0;
pub const UCT_ALLOC_METHOD_MD: uct_alloc_method_t = 1;
pub const UCT_ALLOC_METHOD_HEAP: uct_alloc_method_t = 2;
pub const UCT_ALLOC_METHOD_MMAP: uct_alloc_method_t = 3;
pub const UCT_ALLOC_METHOD_HUGE: uct_alloc_method_t = 4;
pub const UCT_ALLOC_METHOD_LAST: uct_alloc_method_t = 5;
pub const UCT_ALLOC_METHOD_DEFAULT: uct_alloc_method_t = 5;
pub type uct_alloc_method_t = ::std::os::raw::c_uint;
pub const UCT_EVENT_SEND_COMP: uct_iface_event_types = 1;
pub const UCT_EVENT_RECV: uct_iface_event_types = 2;
pub const UCT_EVENT_RECV_SIG: uct_iface_event_types = 4;
pub const UCT_EVENT_SPEED_CHANGE: uct_iface_event_types = 8;
pub type uct_iface_event_types = ::std::os::raw::c_uint;
pub const UCT_FLUSH_FLAG_LOCAL: uct_flush_flags = 0;
pub const UCT_FLUSH_FLAG_CANCEL: uct_flush_flags = 1;
pub const UCT_FLUSH_FLAG_REMOTE: uct_flush_flags = 2;
pub type uct_flush_flags = ::std::os::raw::c_uint;
pub const UCT_PROGRESS_SEND: uct_progress_types = 1;
pub const UCT_PROGRESS_RECV: uct_progress_types = 2;
pub const UCT_PROGRESS_THREAD_SAFE: uct_progress_types = 128;
pub type uct_progress_types = ::std::os::raw::c_uint;
pub const UCT_SEND_FLAG_SIGNALED: uct_msg_flags = 1;
pub const UCT_SEND_FLAG_PEER_CHECK: uct_msg_flags = 2;
pub type uct_msg_flags = ::std::os::raw::c_uint;
pub const UCT_CB_FLAG_RESERVED: uct_cb_flags = 2;
pub const UCT_CB_FLAG_ASYNC: uct_cb_flags = 4;
pub type uct_cb_flags = ::std::os::raw::c_uint;
pub const UCT_IFACE_OPEN_MODE_DEVICE: uct_iface_open_mode = 1;
pub const UCT_IFACE_OPEN_MODE_SOCKADDR_SERVER: uct_iface_open_mode = 2;
pub const UCT_IFACE_OPEN_MODE_SOCKADDR_CLIENT: uct_iface_open_mode = 4;
pub const UCT_IFACE_OPEN_MODE_STUB: uct_iface_open_mode = 8;
pub type uct_iface_open_mode = ::std::os::raw::c_uint;
pub const UCT_IFACE_PARAM_FIELD_CPU_MASK: uct_iface_params_field = 1;
pub const UCT_IFACE_PARAM_FIELD_OPEN_MODE: uct_iface_params_field = 2;
pub const UCT_IFACE_PARAM_FIELD_DEVICE: uct_iface_params_field = 4;
pub const UCT_IFACE_PARAM_FIELD_SOCKADDR: uct_iface_params_field = 8;
pub const UCT_IFACE_PARAM_FIELD_STATS_ROOT: uct_iface_params_field = 16;
pub const UCT_IFACE_PARAM_FIELD_RX_HEADROOM: uct_iface_params_field = 32;
pub const UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG: uct_iface_params_field = 64;
pub const UCT_IFACE_PARAM_FIELD_ERR_HANDLER: uct_iface_params_field = 128;
pub const UCT_IFACE_PARAM_FIELD_ERR_HANDLER_FLAGS: uct_iface_params_field = 256;
pub const UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_ARG: uct_iface_params_field = 512;
pub const UCT_IFACE_PARAM_FIELD_HW_TM_EAGER_CB: uct_iface_params_field = 1024;
pub const UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_ARG: uct_iface_params_field = 2048;
pub const UCT_IFACE_PARAM_FIELD_HW_TM_RNDV_CB: uct_iface_params_field = 4096;
pub const UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_ARG: uct_iface_params_field = 8192;
pub const UCT_IFACE_PARAM_FIELD_ASYNC_EVENT_CB: uct_iface_params_field = 16384;
pub const UCT_IFACE_PARAM_FIELD_KEEPALIVE_INTERVAL: uct_iface_params_field = 32768;
pub const UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT: uct_iface_params_field = 65536;
pub const UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET: uct_iface_params_field = 131072;
pub const UCT_IFACE_PARAM_FIELD_FEATURES: uct_iface_params_field = 262144;
pub type uct_iface_params_field = ::std::os::raw::c_uint;
pub const UCT_SOCKADDR_ACC_LOCAL: uct_sockaddr_accessibility_t = 0;
pub const UCT_SOCKADDR_ACC_REMOTE: uct_sockaddr_accessibility_t = 1;
pub type uct_sockaddr_accessibility_t = ::std::os::raw::c_uint;
pub const UCT_MD_FLAG_ALLOC: _bindgen_ty_8 = 1;
pub const UCT_MD_FLAG_REG: _bindgen_ty_8 = 2;
pub const UCT_MD_FLAG_NEED_MEMH: _bindgen_ty_8 = 4;
pub const UCT_MD_FLAG_NEED_RKEY: _bindgen_ty_8 = 8;
pub const UCT_MD_FLAG_ADVISE: _bindgen_ty_8 = 16;
pub const UCT_MD_FLAG_FIXED: _bindgen_ty_8 = 32;
pub const UCT_MD_FLAG_RKEY_PTR: _bindgen_ty_8 = 64;
pub const UCT_MD_FLAG_SOCKADDR: _bindgen_ty_8 = 128;
pub const UCT_MD_FLAG_INVALIDATE: _bindgen_ty_8 = 256;
pub const UCT_MD_FLAG_EXPORTED_MKEY: _bindgen_ty_8 = 512;
pub const UCT_MD_FLAG_REG_DMABUF: _bindgen_ty_8 = 1024;
pub const UCT_MD_FLAG_LAST: _bindgen_ty_8 = 2048;
pub type _bindgen_ty_8 = ::std::os::raw::c_uint;
pub const UCT_MD_MEM_FLAG_NONBLOCK: uct_md_mem_flags = 1;
pub const UCT_MD_MEM_FLAG_FIXED: uct_md_mem_flags = 2;
pub const UCT_MD_MEM_FLAG_LOCK: uct_md_mem_flags = 4;
pub const UCT_MD_MEM_FLAG_HIDE_ERRORS: uct_md_mem_flags = 8;
pub const UCT_MD_MEM_ACCESS_REMOTE_PUT: uct_md_mem_flags = 32;
pub const UCT_MD_MEM_ACCESS_REMOTE_GET: uct_md_mem_flags = 64;
pub const UCT_MD_MEM_ACCESS_REMOTE_ATOMIC: uct_md_mem_flags = 128;
pub const UCT_MD_MEM_ACCESS_LOCAL_READ: uct_md_mem_flags = 256;
pub const UCT_MD_MEM_ACCESS_LOCAL_WRITE: uct_md_mem_flags = 512;
pub const UCT_MD_MEM_SYMMETRIC_RKEY: uct_md_mem_flags = 1024;
pub const UCT_MD_MEM_GVA: uct_md_mem_flags = 2048;
pub const UCT_MD_MEM_ACCESS_ALL: uct_md_mem_flags = 992;
pub const UCT_MD_MEM_ACCESS_RMA: uct_md_mem_flags = 864;
pub type uct_md_mem_flags = ::std::os::raw::c_uint;
pub const UCT_MADV_NORMAL: uct_mem_advice_t = 0;
pub const UCT_MADV_WILLNEED: uct_mem_advice_t = 1;
pub type uct_mem_advice_t = ::std::os::raw::c_uint;
pub const UCT_CM_ATTR_FIELD_MAX_CONN_PRIV: uct_cm_attr_field = 1;
pub type uct_cm_attr_field = ::std::os::raw::c_uint;
pub const UCT_LISTENER_ATTR_FIELD_SOCKADDR: uct_listener_attr_field = 1;
pub type uct_listener_attr_field = ::std::os::raw::c_uint;
pub const UCT_LISTENER_PARAM_FIELD_BACKLOG: uct_listener_params_field = 1;
pub const UCT_LISTENER_PARAM_FIELD_CONN_REQUEST_CB: uct_listener_params_field = 2;
pub const UCT_LISTENER_PARAM_FIELD_USER_DATA: uct_listener_params_field = 4;
pub type uct_listener_params_field = ::std::os::raw::c_uint;
pub const UCT_EP_PARAM_FIELD_IFACE: uct_ep_params_field = 1;
pub const UCT_EP_PARAM_FIELD_USER_DATA: uct_ep_params_field = 2;
pub const UCT_EP_PARAM_FIELD_DEV_ADDR: uct_ep_params_field = 4;
pub const UCT_EP_PARAM_FIELD_IFACE_ADDR: uct_ep_params_field = 8;
pub const UCT_EP_PARAM_FIELD_SOCKADDR: uct_ep_params_field = 16;
pub const UCT_EP_PARAM_FIELD_SOCKADDR_CB_FLAGS: uct_ep_params_field = 32;
pub const UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB: uct_ep_params_field = 64;
pub const UCT_EP_PARAM_FIELD_CM: uct_ep_params_field = 128;
pub const UCT_EP_PARAM_FIELD_CONN_REQUEST: uct_ep_params_field = 256;
pub const UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT: uct_ep_params_field = 512;
pub const UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER: uct_ep_params_field = 1024;
pub const UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB: uct_ep_params_field = 2048;
pub const UCT_EP_PARAM_FIELD_PATH_INDEX: uct_ep_params_field = 4096;
pub const UCT_EP_PARAM_FIELD_CM_RESOLVE_CB: uct_ep_params_field = 8192;
pub const UCT_EP_PARAM_FIELD_PRIV_DATA: uct_ep_params_field = 16384;
pub const UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH: uct_ep_params_field = 32768;
pub const UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR: uct_ep_params_field = 65536;
pub const UCT_EP_PARAM_FIELD_DEV_ADDR_LENGTH: uct_ep_params_field = 131072;
pub const UCT_EP_PARAM_FIELD_IFACE_ADDR_LENGTH: uct_ep_params_field = 262144;
pub type uct_ep_params_field = ::std::os::raw::c_uint;
pub const UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA: uct_ep_connect_params_field = 1;
pub const UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH: uct_ep_connect_params_field = 2;
pub type uct_ep_connect_params_field = ::std::os::raw::c_uint;
pub const UCT_IFACE_FEATURE_AM: uct_iface_feature = 1;
pub const UCT_IFACE_FEATURE_PUT: uct_iface_feature = 2;
pub const UCT_IFACE_FEATURE_GET: uct_iface_feature = 4;
pub const UCT_IFACE_FEATURE_AMO32: uct_iface_feature = 8;
pub const UCT_IFACE_FEATURE_AMO64: uct_iface_feature = 16;
pub const UCT_IFACE_FEATURE_TAG: uct_iface_feature = 32;
pub const UCT_IFACE_FEATURE_FLUSH_REMOTE: uct_iface_feature = 64;
pub const UCT_IFACE_FEATURE_LAST: uct_iface_feature = 128;
pub type uct_iface_feature = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_ppn_bandwidth {
    pub dedicated: f64,
    pub shared: f64,
}
pub type uct_ppn_bandwidth_t = uct_ppn_bandwidth;
#[repr(C)]
pub struct uct_iface_attr {
    pub cap: uct_iface_attr__bindgen_ty_1,
    pub device_addr_len: usize,
    pub iface_addr_len: usize,
    pub ep_addr_len: usize,
    pub max_conn_priv: usize,
    pub listen_sockaddr: sockaddr_storage,
    pub overhead: f64,
    pub bandwidth: uct_ppn_bandwidth_t,
    pub latency: ucs_linear_func_t,
    pub priority: u8,
    pub max_num_eps: usize,
    pub dev_num_paths: ::std::os::raw::c_uint,
    pub ctl_device: ucs_sys_device_t,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1 {
    pub put: uct_iface_attr__bindgen_ty_1__bindgen_ty_1,
    pub get: uct_iface_attr__bindgen_ty_1__bindgen_ty_2,
    pub am: uct_iface_attr__bindgen_ty_1__bindgen_ty_3,
    pub tag: uct_iface_attr__bindgen_ty_1__bindgen_ty_4,
    pub atomic32: uct_iface_attr__bindgen_ty_1__bindgen_ty_5,
    pub atomic64: uct_iface_attr__bindgen_ty_1__bindgen_ty_5,
    pub flags: u64,
    pub event_flags: u64,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1__bindgen_ty_1 {
    pub max_short: usize,
    pub max_bcopy: usize,
    pub min_zcopy: usize,
    pub max_zcopy: usize,
    pub opt_zcopy_align: usize,
    pub align_mtu: usize,
    pub max_iov: usize,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1__bindgen_ty_2 {
    pub max_short: usize,
    pub max_bcopy: usize,
    pub min_zcopy: usize,
    pub max_zcopy: usize,
    pub opt_zcopy_align: usize,
    pub align_mtu: usize,
    pub max_iov: usize,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1__bindgen_ty_3 {
    pub max_short: usize,
    pub max_bcopy: usize,
    pub min_zcopy: usize,
    pub max_zcopy: usize,
    pub opt_zcopy_align: usize,
    pub align_mtu: usize,
    pub max_hdr: usize,
    pub max_iov: usize,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1__bindgen_ty_4 {
    pub recv: uct_iface_attr__bindgen_ty_1__bindgen_ty_4__bindgen_ty_1,
    pub eager: uct_iface_attr__bindgen_ty_1__bindgen_ty_4__bindgen_ty_2,
    pub rndv: uct_iface_attr__bindgen_ty_1__bindgen_ty_4__bindgen_ty_3,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1__bindgen_ty_4__bindgen_ty_1 {
    pub min_recv: usize,
    pub max_zcopy: usize,
    pub max_iov: usize,
    pub max_outstanding: usize,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1__bindgen_ty_4__bindgen_ty_2 {
    pub max_short: usize,
    pub max_bcopy: usize,
    pub max_zcopy: usize,
    pub max_iov: usize,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1__bindgen_ty_4__bindgen_ty_3 {
    pub max_zcopy: usize,
    pub max_hdr: usize,
    pub max_iov: usize,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_iface_attr__bindgen_ty_1__bindgen_ty_5 {
    pub op_flags: u64,
    pub fop_flags: u64,
}
impl Default for uct_iface_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
pub struct uct_iface_params {
    pub field_mask: u64,
    pub cpu_mask: ucs_cpu_set_t,
    pub open_mode: u64,
    pub mode: uct_iface_params__bindgen_ty_1,
    pub stats_root: *mut ucs_stats_node_t,
    pub rx_headroom: usize,
    pub err_handler_arg: *mut ::std::os::raw::c_void,
    pub err_handler: uct_error_handler_t,
    pub err_handler_flags: u32,
    pub eager_arg: *mut ::std::os::raw::c_void,
    pub eager_cb: uct_tag_unexp_eager_cb_t,
    pub rndv_arg: *mut ::std::os::raw::c_void,
    pub rndv_cb: uct_tag_unexp_rndv_cb_t,
    pub async_event_arg: *mut ::std::os::raw::c_void,
    pub async_event_cb: uct_async_event_cb_t,
    pub keepalive_interval: ucs_time_t,
    pub am_alignment: usize,
    pub am_align_offset: usize,
    pub features: u64,
}
#[repr(C)]
pub struct uct_iface_params__bindgen_ty_1 {
    pub device: __BindgenUnionField<uct_iface_params__bindgen_ty_1__bindgen_ty_1>,
    pub sockaddr: __BindgenUnionField<uct_iface_params__bindgen_ty_1__bindgen_ty_2>,
    pub stub: __BindgenUnionField<uct_iface_params__bindgen_ty_1__bindgen_ty_3>,
    pub bindgen_union_field: __BindgenOpaqueArray8<[u8; 40usize]>,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_iface_params__bindgen_ty_1__bindgen_ty_1 {
    pub tl_name: *const ::std::os::raw::c_char,
    pub dev_name: *const ::std::os::raw::c_char,
}
impl Default for uct_iface_params__bindgen_ty_1__bindgen_ty_1 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
pub struct uct_iface_params__bindgen_ty_1__bindgen_ty_2 {
    pub listen_sockaddr: ucs_sock_addr_t,
    pub conn_request_arg: *mut ::std::os::raw::c_void,
    pub conn_request_cb: uct_sockaddr_conn_request_callback_t,
    pub cb_flags: u32,
}
impl Default for uct_iface_params__bindgen_ty_1__bindgen_ty_2 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_iface_params__bindgen_ty_1__bindgen_ty_3 {
    pub status: ucs_status_t,
}
impl Default for uct_iface_params__bindgen_ty_1__bindgen_ty_3 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
impl Default for uct_iface_params__bindgen_ty_1 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
impl Default for uct_iface_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_ep_params {
    pub field_mask: u64,
    pub iface: uct_iface_h,
    pub user_data: *mut ::std::os::raw::c_void,
    pub dev_addr: *const uct_device_addr_t,
    pub iface_addr: *const uct_iface_addr_t,
    pub sockaddr: *const ucs_sock_addr_t,
    pub sockaddr_cb_flags: u32,
    pub sockaddr_pack_cb: uct_cm_ep_priv_data_pack_callback_t,
    pub cm: uct_cm_h,
    pub conn_request: uct_conn_request_h,
    pub sockaddr_cb_client: uct_cm_ep_client_connect_callback_t,
    pub sockaddr_cb_server: uct_cm_ep_server_conn_notify_callback_t,
    pub disconnect_cb: uct_ep_disconnect_cb_t,
    pub path_index: ::std::os::raw::c_uint,
    pub cm_resolve_cb: uct_cm_ep_resolve_callback_t,
    pub private_data: *const ::std::os::raw::c_void,
    pub private_data_length: usize,
    pub local_sockaddr: *const ucs_sock_addr_t,
    pub dev_addr_length: usize,
    pub iface_addr_length: usize,
}
impl Default for uct_ep_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_ep_connect_params {
    pub field_mask: u64,
    pub private_data: *const ::std::os::raw::c_void,
    pub private_data_length: usize,
}
impl Default for uct_ep_connect_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_cm_attr {
    pub field_mask: u64,
    pub max_conn_priv: usize,
}
#[repr(C)]
pub struct uct_listener_attr {
    pub field_mask: u64,
    pub sockaddr: sockaddr_storage,
}
impl Default for uct_listener_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_listener_params {
    pub field_mask: u64,
    pub backlog: ::std::os::raw::c_int,
    pub conn_request_cb: uct_cm_listener_conn_request_callback_t,
    pub user_data: *mut ::std::os::raw::c_void,
}
impl Default for uct_listener_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_md_attr {
    pub cap: uct_md_attr__bindgen_ty_1,
    pub reg_cost: ucs_linear_func_t,
    pub component_name: [::std::os::raw::c_char; 16usize],
    pub rkey_packed_size: usize,
    pub local_cpus: ucs_cpu_set_t,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_md_attr__bindgen_ty_1 {
    pub max_alloc: u64,
    pub max_reg: usize,
    pub flags: u64,
    pub reg_mem_types: u64,
    pub detect_mem_types: u64,
    pub alloc_mem_types: u64,
    pub access_mem_types: u64,
}
pub const UCT_MD_MEM_ATTR_FIELD_MEM_TYPE: uct_md_mem_attr_field = 1;
pub const UCT_MD_MEM_ATTR_FIELD_SYS_DEV: uct_md_mem_attr_field = 2;
pub const UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS: uct_md_mem_attr_field = 4;
pub const UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH: uct_md_mem_attr_field = 8;
pub const UCT_MD_MEM_ATTR_FIELD_DMABUF_FD: uct_md_mem_attr_field = 16;
pub const UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET: uct_md_mem_attr_field = 32;
pub type uct_md_mem_attr_field = ::std::os::raw::c_uint;
pub use self::uct_md_mem_attr_field as uct_md_mem_attr_field_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_md_mem_attr {
    pub field_mask: u64,
    pub mem_type: ucs_memory_type_t,
    pub sys_dev: ucs_sys_device_t,
    pub base_address: *mut ::std::os::raw::c_void,
    pub alloc_length: usize,
    pub dmabuf_fd: ::std::os::raw::c_int,
    pub dmabuf_offset: usize,
}
impl Default for uct_md_mem_attr {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_md_mem_attr_t = uct_md_mem_attr;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_allocated_memory {
    pub address: *mut ::std::os::raw::c_void,
    pub length: usize,
    pub method: uct_alloc_method_t,
    pub mem_type: ucs_memory_type_t,
    pub md: uct_md_h,
    pub memh: uct_mem_h,
    pub sys_device: ucs_sys_device_t,
}
impl Default for uct_allocated_memory {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_allocated_memory_t = uct_allocated_memory;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_rkey_bundle {
    pub rkey: uct_rkey_t,
    pub handle: *mut ::std::os::raw::c_void,
    pub type_: *mut ::std::os::raw::c_void,
}
impl Default for uct_rkey_bundle {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type uct_rkey_bundle_t = uct_rkey_bundle;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_completion {
    pub func: uct_completion_callback_t,
    pub count: ::std::os::raw::c_int,
    pub status: ucs_status_t,
}
impl Default for uct_completion {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_pending_req {
    pub func: uct_pending_callback_t,
    pub priv_: [::std::os::raw::c_char; 40usize],
}
impl Default for uct_pending_req {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct uct_tag_context {
    pub tag_consumed_cb: ::std::option::Option<unsafe extern "C" fn(self_: *mut uct_tag_context_t)>,
    pub completed_cb: ::std::option::Option<
        unsafe extern "C" fn(
            self_: *mut uct_tag_context_t,
            stag: uct_tag_t,
            imm: u64,
            length: usize,
            inline_data: *mut ::std::os::raw::c_void,
            status: ucs_status_t,
        ),
    >,
    pub rndv_cb: ::std::option::Option<
        unsafe extern "C" fn(
            self_: *mut uct_tag_context_t,
            stag: uct_tag_t,
            header: *const ::std::os::raw::c_void,
            header_length: ::std::os::raw::c_uint,
            status: ucs_status_t,
            flags: ::std::os::raw::c_uint,
        ),
    >,
    pub priv_: [::std::os::raw::c_char; 32usize],
}
pub const UCT_TAG_RECV_CB_INLINE_DATA: _bindgen_ty_9 = 1;
pub type _bindgen_ty_9 = ::std::os::raw::c_uint;
pub const UCT_MEM_ALLOC_PARAM_FIELD_FLAGS: uct_mem_alloc_params_field_t = 1;
pub const UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS: uct_mem_alloc_params_field_t = 2;
pub const UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE: uct_mem_alloc_params_field_t = 4;
pub const UCT_MEM_ALLOC_PARAM_FIELD_MDS: uct_mem_alloc_params_field_t = 8;
pub const UCT_MEM_ALLOC_PARAM_FIELD_NAME: uct_mem_alloc_params_field_t = 16;
pub const UCT_MEM_ALLOC_PARAM_FIELD_SYS_DEVICE: uct_mem_alloc_params_field_t = 32;
pub type uct_mem_alloc_params_field_t = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_mem_alloc_params_t {
    pub field_mask: u64,
    pub flags: ::std::os::raw::c_uint,
    pub address: *mut ::std::os::raw::c_void,
    pub mem_type: ucs_memory_type_t,
    pub mds: uct_mem_alloc_params_t__bindgen_ty_1,
    pub name: *const ::std::os::raw::c_char,
    pub sys_device: ucs_sys_device_t,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct uct_mem_alloc_params_t__bindgen_ty_1 {
    pub mds: *const uct_md_h,
    pub count: ::std::os::raw::c_uint,
}
impl Default for uct_mem_alloc_params_t__bindgen_ty_1 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
impl Default for uct_mem_alloc_params_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH: ucp_device_mem_list_elem_field = 1;
pub const UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY: ucp_device_mem_list_elem_field = 2;
pub const UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR: ucp_device_mem_list_elem_field = 4;
pub const UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR: ucp_device_mem_list_elem_field = 8;
pub const UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH: ucp_device_mem_list_elem_field = 16;
pub const UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP: ucp_device_mem_list_elem_field = 32;
pub type ucp_device_mem_list_elem_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_device_mem_list_elem {
    pub field_mask: u64,
    pub memh: ucp_mem_h,
    pub local_addr: *mut ::std::os::raw::c_void,
    pub length: usize,
    pub remote_addr: u64,
    pub rkey: ucp_rkey_h,
    pub ep: ucp_ep_h,
}
impl Default for ucp_device_mem_list_elem {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_device_mem_list_elem_t = ucp_device_mem_list_elem;
pub const UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS: ucp_device_mem_list_params_field = 1;
pub const UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE: ucp_device_mem_list_params_field = 2;
pub const UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS: ucp_device_mem_list_params_field = 4;
pub const UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER: ucp_device_mem_list_params_field = 8;
pub type ucp_device_mem_list_params_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_device_mem_list_params {
    pub field_mask: u64,
    pub element_size: usize,
    pub num_elements: usize,
    pub worker: ucp_worker_h,
    pub elements: *const ucp_device_mem_list_elem_t,
}
impl Default for ucp_device_mem_list_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_device_mem_list_params_t = ucp_device_mem_list_params;
pub const UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE: ucp_device_counter_params_field = 1;
pub const UCP_DEVICE_COUNTER_PARAMS_FIELD_MEMH: ucp_device_counter_params_field = 2;
pub type ucp_device_counter_params_field = ::std::os::raw::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ucp_device_counter_params {
    pub field_mask: u64,
    pub mem_type: ucs_memory_type_t,
    pub memh: ucp_mem_h,
}
impl Default for ucp_device_counter_params {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type ucp_device_counter_params_t = ucp_device_counter_params;
pub type ucx_sys_log_sink_t = ::std::option::Option<
    unsafe extern "C" fn(
        level: ::std::os::raw::c_int,
        text: *const ::std::os::raw::c_char,
    ) -> ::std::os::raw::c_int,
>;
unsafe extern "C" {
    pub static mut ucs_memory_type_names: [*const ::std::os::raw::c_char; 0usize];
    pub static mut ucs_memory_type_descs: [*const ::std::os::raw::c_char; 0usize];
    pub fn ucs_status_string(status: ucs_status_t) -> *const ::std::os::raw::c_char;
    pub static mut ucs_async_mode_names: [*const ::std::os::raw::c_char; 0usize];
    #[link_name = "ucs_ternary_auto_value_is_yes_or_try__ucx_sys"]
    pub fn ucs_ternary_auto_value_is_yes_or_try(
        value: ucs_ternary_auto_value_t,
    ) -> ::std::os::raw::c_int;
    #[link_name = "ucs_ternary_auto_value_is_yes_or_no__ucx_sys"]
    pub fn ucs_ternary_auto_value_is_yes_or_no(
        value: ucs_ternary_auto_value_t,
    ) -> ::std::os::raw::c_int;
    pub fn ucp_request_is_completed(request: *mut ::std::os::raw::c_void) -> ::std::os::raw::c_int;
    pub fn ucp_request_release(request: *mut ::std::os::raw::c_void);
    pub fn ucp_ep_destroy(ep: ucp_ep_h);
    pub fn ucp_disconnect_nb(ep: ucp_ep_h) -> ucs_status_ptr_t;
    pub fn ucp_request_alloc(worker: ucp_worker_h) -> *mut ::std::os::raw::c_void;
    pub fn ucp_request_test(
        request: *mut ::std::os::raw::c_void,
        info: *mut ucp_tag_recv_info_t,
    ) -> ucs_status_t;
    pub fn ucp_rkey_pack(
        context: ucp_context_h,
        memh: ucp_mem_h,
        rkey_buffer_p: *mut *mut ::std::os::raw::c_void,
        size_p: *mut usize,
    ) -> ucs_status_t;
    pub fn ucp_rkey_buffer_release(rkey_buffer: *mut ::std::os::raw::c_void);
    pub fn ucp_ep_flush(ep: ucp_ep_h) -> ucs_status_t;
    pub fn ucp_worker_flush(worker: ucp_worker_h) -> ucs_status_t;
    pub fn ucp_put(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        length: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
    ) -> ucs_status_t;
    pub fn ucp_get(
        ep: ucp_ep_h,
        buffer: *mut ::std::os::raw::c_void,
        length: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
    ) -> ucs_status_t;
    pub fn ucp_atomic_add32(
        ep: ucp_ep_h,
        add: u32,
        remote_addr: u64,
        rkey: ucp_rkey_h,
    ) -> ucs_status_t;
    pub fn ucp_atomic_add64(
        ep: ucp_ep_h,
        add: u64,
        remote_addr: u64,
        rkey: ucp_rkey_h,
    ) -> ucs_status_t;
    pub fn ucp_atomic_fadd32(
        ep: ucp_ep_h,
        add: u32,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        result: *mut u32,
    ) -> ucs_status_t;
    pub fn ucp_atomic_fadd64(
        ep: ucp_ep_h,
        add: u64,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        result: *mut u64,
    ) -> ucs_status_t;
    pub fn ucp_atomic_swap32(
        ep: ucp_ep_h,
        swap: u32,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        result: *mut u32,
    ) -> ucs_status_t;
    pub fn ucp_atomic_swap64(
        ep: ucp_ep_h,
        swap: u64,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        result: *mut u64,
    ) -> ucs_status_t;
    pub fn ucp_atomic_cswap32(
        ep: ucp_ep_h,
        compare: u32,
        swap: u32,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        result: *mut u32,
    ) -> ucs_status_t;
    pub fn ucp_atomic_cswap64(
        ep: ucp_ep_h,
        compare: u64,
        swap: u64,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        result: *mut u64,
    ) -> ucs_status_t;
    pub fn ucp_ep_modify_nb(ep: ucp_ep_h, params: *const ucp_ep_params_t) -> ucs_status_ptr_t;
    pub fn ucp_worker_get_address(
        worker: ucp_worker_h,
        address_p: *mut *mut ucp_address_t,
        address_length_p: *mut usize,
    ) -> ucs_status_t;
    pub fn ucp_ep_close_nb(ep: ucp_ep_h, mode: ::std::os::raw::c_uint) -> ucs_status_ptr_t;
    pub fn ucp_ep_flush_nb(
        ep: ucp_ep_h,
        flags: ::std::os::raw::c_uint,
        cb: ucp_send_callback_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_worker_set_am_handler(
        worker: ucp_worker_h,
        id: u16,
        cb: ucp_am_callback_t,
        arg: *mut ::std::os::raw::c_void,
        flags: u32,
    ) -> ucs_status_t;
    pub fn ucp_am_send_nb(
        ep: ucp_ep_h,
        id: u16,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        cb: ucp_send_callback_t,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_ptr_t;
    pub fn ucp_stream_send_nb(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        cb: ucp_send_callback_t,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_ptr_t;
    pub fn ucp_stream_recv_nb(
        ep: ucp_ep_h,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        cb: ucp_stream_recv_callback_t,
        length: *mut usize,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_ptr_t;
    pub fn ucp_tag_send_nb(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        tag: ucp_tag_t,
        cb: ucp_send_callback_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_tag_send_nbr(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        tag: ucp_tag_t,
        req: *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn ucp_tag_send_sync_nb(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        tag: ucp_tag_t,
        cb: ucp_send_callback_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_tag_recv_nb(
        worker: ucp_worker_h,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        tag: ucp_tag_t,
        tag_mask: ucp_tag_t,
        cb: ucp_tag_recv_callback_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_tag_recv_nbr(
        worker: ucp_worker_h,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        tag: ucp_tag_t,
        tag_mask: ucp_tag_t,
        req: *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn ucp_tag_msg_recv_nb(
        worker: ucp_worker_h,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        datatype: ucp_datatype_t,
        message: ucp_tag_message_h,
        cb: ucp_tag_recv_callback_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_put_nbi(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        length: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
    ) -> ucs_status_t;
    pub fn ucp_put_nb(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        length: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        cb: ucp_send_callback_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_get_nbi(
        ep: ucp_ep_h,
        buffer: *mut ::std::os::raw::c_void,
        length: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
    ) -> ucs_status_t;
    pub fn ucp_get_nb(
        ep: ucp_ep_h,
        buffer: *mut ::std::os::raw::c_void,
        length: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        cb: ucp_send_callback_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_atomic_post(
        ep: ucp_ep_h,
        opcode: ucp_atomic_post_op_t,
        value: u64,
        op_size: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
    ) -> ucs_status_t;
    pub fn ucp_atomic_fetch_nb(
        ep: ucp_ep_h,
        opcode: ucp_atomic_fetch_op_t,
        value: u64,
        result: *mut ::std::os::raw::c_void,
        op_size: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        cb: ucp_send_callback_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_worker_flush_nb(
        worker: ucp_worker_h,
        flags: ::std::os::raw::c_uint,
        cb: ucp_send_callback_t,
    ) -> ucs_status_ptr_t;
    pub static mut ucs_thread_mode_names: [*const ::std::os::raw::c_char; 0usize];
    #[link_name = "ucs_cpu_is_set__ucx_sys"]
    pub fn ucs_cpu_is_set(
        cpu: ::std::os::raw::c_int,
        cpusetp: *const ucs_cpu_set_t,
    ) -> ::std::os::raw::c_int;
    #[link_name = "ucs_cpu_set_is_empty__ucx_sys"]
    pub fn ucs_cpu_set_is_empty(cpusetp: *const ucs_cpu_set_t) -> ::std::os::raw::c_int;
    #[link_name = "ucs_cpu_set_find_lcs__ucx_sys"]
    pub fn ucs_cpu_set_find_lcs(cpu_mask: *const ucs_cpu_set_t) -> ::std::os::raw::c_int;
    pub fn ucp_lib_query(attr: *mut ucp_lib_attr_t) -> ucs_status_t;
    pub fn ucp_config_read(
        env_prefix: *const ::std::os::raw::c_char,
        filename: *const ::std::os::raw::c_char,
        config_p: *mut *mut ucp_config_t,
    ) -> ucs_status_t;
    pub fn ucp_config_release(config: *mut ucp_config_t);
    pub fn ucp_config_modify(
        config: *mut ucp_config_t,
        name: *const ::std::os::raw::c_char,
        value: *const ::std::os::raw::c_char,
    ) -> ucs_status_t;
    pub fn ucp_config_print(
        config: *const ucp_config_t,
        stream: *mut FILE,
        title: *const ::std::os::raw::c_char,
        print_flags: ucs_config_print_flags_t,
    );
    pub fn ucp_get_version(
        major_version: *mut ::std::os::raw::c_uint,
        minor_version: *mut ::std::os::raw::c_uint,
        release_number: *mut ::std::os::raw::c_uint,
    );
    pub fn ucp_get_version_string() -> *const ::std::os::raw::c_char;
    pub fn ucp_init_version(
        api_major_version: ::std::os::raw::c_uint,
        api_minor_version: ::std::os::raw::c_uint,
        params: *const ucp_params_t,
        config: *const ucp_config_t,
        context_p: *mut ucp_context_h,
    ) -> ucs_status_t;
    #[link_name = "ucp_init__ucx_sys"]
    pub fn ucp_init(
        params: *const ucp_params_t,
        config: *const ucp_config_t,
        context_p: *mut ucp_context_h,
    ) -> ucs_status_t;
    pub fn ucp_cleanup(context_p: ucp_context_h);
    pub fn ucp_context_query(
        context_p: ucp_context_h,
        attr: *mut ucp_context_attr_t,
    ) -> ucs_status_t;
    pub fn ucp_rkey_compare(
        worker: ucp_worker_h,
        rkey1: ucp_rkey_h,
        rkey2: ucp_rkey_h,
        params: *const ucp_rkey_compare_params_t,
        result: *mut ::std::os::raw::c_int,
    ) -> ucs_status_t;
    pub fn ucp_context_print_info(context: ucp_context_h, stream: *mut FILE);
    pub fn ucp_worker_create(
        context: ucp_context_h,
        params: *const ucp_worker_params_t,
        worker_p: *mut ucp_worker_h,
    ) -> ucs_status_t;
    pub fn ucp_worker_destroy(worker: ucp_worker_h);
    pub fn ucp_worker_query(worker: ucp_worker_h, attr: *mut ucp_worker_attr_t) -> ucs_status_t;
    pub fn ucp_worker_print_info(worker: ucp_worker_h, stream: *mut FILE);
    pub fn ucp_worker_release_address(worker: ucp_worker_h, address: *mut ucp_address_t);
    pub fn ucp_worker_address_query(
        address: *mut ucp_address_t,
        attr: *mut ucp_worker_address_attr_t,
    ) -> ucs_status_t;
    pub fn ucp_worker_progress(worker: ucp_worker_h) -> ::std::os::raw::c_uint;
    pub fn ucp_stream_worker_poll(
        worker: ucp_worker_h,
        poll_eps: *mut ucp_stream_poll_ep_t,
        max_eps: usize,
        flags: ::std::os::raw::c_uint,
    ) -> isize;
    pub fn ucp_worker_get_efd(worker: ucp_worker_h, fd: *mut ::std::os::raw::c_int)
        -> ucs_status_t;
    pub fn ucp_worker_wait(worker: ucp_worker_h) -> ucs_status_t;
    pub fn ucp_worker_wait_mem(worker: ucp_worker_h, address: *mut ::std::os::raw::c_void);
    pub fn ucp_worker_arm(worker: ucp_worker_h) -> ucs_status_t;
    pub fn ucp_worker_signal(worker: ucp_worker_h) -> ucs_status_t;
    pub fn ucp_listener_create(
        worker: ucp_worker_h,
        params: *const ucp_listener_params_t,
        listener_p: *mut ucp_listener_h,
    ) -> ucs_status_t;
    pub fn ucp_listener_destroy(listener: ucp_listener_h);
    pub fn ucp_listener_query(
        listener: ucp_listener_h,
        attr: *mut ucp_listener_attr_t,
    ) -> ucs_status_t;
    pub fn ucp_conn_request_query(
        conn_request: ucp_conn_request_h,
        attr: *mut ucp_conn_request_attr_t,
    ) -> ucs_status_t;
    pub fn ucp_request_query(
        request: *mut ::std::os::raw::c_void,
        attr: *mut ucp_request_attr_t,
    ) -> ucs_status_t;
    pub fn ucp_ep_create(
        worker: ucp_worker_h,
        params: *const ucp_ep_params_t,
        ep_p: *mut ucp_ep_h,
    ) -> ucs_status_t;
    pub fn ucp_ep_close_nbx(ep: ucp_ep_h, param: *const ucp_request_param_t) -> ucs_status_ptr_t;
    pub fn ucp_listener_reject(
        listener: ucp_listener_h,
        conn_request: ucp_conn_request_h,
    ) -> ucs_status_t;
    pub fn ucp_ep_print_info(ep: ucp_ep_h, stream: *mut FILE);
    pub fn ucp_ep_flush_nbx(ep: ucp_ep_h, param: *const ucp_request_param_t) -> ucs_status_ptr_t;
    pub fn ucp_ep_evaluate_perf(
        ep: ucp_ep_h,
        param: *const ucp_ep_evaluate_perf_param_t,
        attr: *mut ucp_ep_evaluate_perf_attr_t,
    ) -> ucs_status_t;
    pub fn ucp_mem_map(
        context: ucp_context_h,
        params: *const ucp_mem_map_params_t,
        memh_p: *mut ucp_mem_h,
    ) -> ucs_status_t;
    pub fn ucp_mem_unmap(context: ucp_context_h, memh: ucp_mem_h) -> ucs_status_t;
    pub fn ucp_mem_query(memh: ucp_mem_h, attr: *mut ucp_mem_attr_t) -> ucs_status_t;
    pub fn ucp_mem_print_info(
        mem_spec: *const ::std::os::raw::c_char,
        context: ucp_context_h,
        stream: *mut FILE,
    );
    pub fn ucp_mem_advise(
        context: ucp_context_h,
        memh: ucp_mem_h,
        params: *mut ucp_mem_advise_params_t,
    ) -> ucs_status_t;
    pub fn ucp_memh_pack(
        memh: ucp_mem_h,
        params: *const ucp_memh_pack_params_t,
        buffer_p: *mut *mut ::std::os::raw::c_void,
        buffer_size_p: *mut usize,
    ) -> ucs_status_t;
    pub fn ucp_memh_buffer_release(
        buffer: *mut ::std::os::raw::c_void,
        params: *const ucp_memh_buffer_release_params_t,
    );
    pub fn ucp_ep_rkey_unpack(
        ep: ucp_ep_h,
        rkey_buffer: *const ::std::os::raw::c_void,
        rkey_p: *mut ucp_rkey_h,
    ) -> ucs_status_t;
    pub fn ucp_rkey_ptr(
        rkey: ucp_rkey_h,
        raddr: u64,
        addr_p: *mut *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn ucp_rkey_destroy(rkey: ucp_rkey_h);
    pub fn ucp_worker_set_am_recv_handler(
        worker: ucp_worker_h,
        param: *const ucp_am_handler_param_t,
    ) -> ucs_status_t;
    pub fn ucp_am_send_nbx(
        ep: ucp_ep_h,
        id: ::std::os::raw::c_uint,
        header: *const ::std::os::raw::c_void,
        header_length: usize,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_am_recv_data_nbx(
        worker: ucp_worker_h,
        data_desc: *mut ::std::os::raw::c_void,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_am_data_release(worker: ucp_worker_h, data: *mut ::std::os::raw::c_void);
    pub fn ucp_stream_send_nbx(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_tag_send_nbx(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        tag: ucp_tag_t,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_tag_send_sync_nbx(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        tag: ucp_tag_t,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_stream_recv_nbx(
        ep: ucp_ep_h,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        length: *mut usize,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_stream_recv_data_nb(ep: ucp_ep_h, length: *mut usize) -> ucs_status_ptr_t;
    pub fn ucp_tag_recv_nbx(
        worker: ucp_worker_h,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        tag: ucp_tag_t,
        tag_mask: ucp_tag_t,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_tag_probe_nb(
        worker: ucp_worker_h,
        tag: ucp_tag_t,
        tag_mask: ucp_tag_t,
        remove: ::std::os::raw::c_int,
        info: *mut ucp_tag_recv_info_t,
    ) -> ucp_tag_message_h;
    pub fn ucp_tag_msg_recv_nbx(
        worker: ucp_worker_h,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        message: ucp_tag_message_h,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_put_nbx(
        ep: ucp_ep_h,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_get_nbx(
        ep: ucp_ep_h,
        buffer: *mut ::std::os::raw::c_void,
        count: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_atomic_op_nbx(
        ep: ucp_ep_h,
        opcode: ucp_atomic_op_t,
        buffer: *const ::std::os::raw::c_void,
        count: usize,
        remote_addr: u64,
        rkey: ucp_rkey_h,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_request_check_status(request: *mut ::std::os::raw::c_void) -> ucs_status_t;
    pub fn ucp_tag_recv_request_test(
        request: *mut ::std::os::raw::c_void,
        info: *mut ucp_tag_recv_info_t,
    ) -> ucs_status_t;
    pub fn ucp_stream_recv_request_test(
        request: *mut ::std::os::raw::c_void,
        length_p: *mut usize,
    ) -> ucs_status_t;
    pub fn ucp_request_cancel(worker: ucp_worker_h, request: *mut ::std::os::raw::c_void);
    pub fn ucp_stream_data_release(ep: ucp_ep_h, data: *mut ::std::os::raw::c_void);
    pub fn ucp_request_free(request: *mut ::std::os::raw::c_void);
    pub fn ucp_dt_create_generic(
        ops: *const ucp_generic_dt_ops_t,
        context: *mut ::std::os::raw::c_void,
        datatype_p: *mut ucp_datatype_t,
    ) -> ucs_status_t;
    pub fn ucp_dt_destroy(datatype: ucp_datatype_t);
    pub fn ucp_dt_query(datatype: ucp_datatype_t, attr: *mut ucp_datatype_attr_t) -> ucs_status_t;
    pub fn ucp_worker_fence(worker: ucp_worker_h) -> ucs_status_t;
    pub fn ucp_worker_flush_nbx(
        worker: ucp_worker_h,
        param: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    pub fn ucp_ep_query(ep: ucp_ep_h, attr: *mut ucp_ep_attr_t) -> ucs_status_t;
    pub static ucs_sys_event_set_max_wait_events: ::std::os::raw::c_uint;
    pub fn ucs_event_set_create_from_fd(
        event_set_p: *mut *mut ucs_sys_event_set_t,
        event_fd: ::std::os::raw::c_int,
    ) -> ucs_status_t;
    pub fn ucs_event_set_create(event_set_p: *mut *mut ucs_sys_event_set_t) -> ucs_status_t;
    pub fn ucs_event_set_add(
        event_set: *mut ucs_sys_event_set_t,
        fd: ::std::os::raw::c_int,
        events: ucs_event_set_types_t,
        callback_data: *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn ucs_event_set_mod(
        event_set: *mut ucs_sys_event_set_t,
        fd: ::std::os::raw::c_int,
        events: ucs_event_set_types_t,
        callback_data: *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn ucs_event_set_del(
        event_set: *mut ucs_sys_event_set_t,
        fd: ::std::os::raw::c_int,
    ) -> ucs_status_t;
    pub fn ucs_event_set_wait(
        event_set: *mut ucs_sys_event_set_t,
        num_events: *mut ::std::os::raw::c_uint,
        timeout_ms: ::std::os::raw::c_int,
        event_set_handler: ucs_event_set_handler_t,
        arg: *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn ucs_event_set_cleanup(event_set: *mut ucs_sys_event_set_t);
    pub fn ucs_event_set_fd_get(
        event_set: *mut ucs_sys_event_set_t,
        event_fd_p: *mut ::std::os::raw::c_int,
    ) -> ucs_status_t;
    pub fn ucs_async_set_event_handler(
        mode: ucs_async_mode_t,
        event_fd: ::std::os::raw::c_int,
        events: ucs_event_set_types_t,
        cb: ucs_async_event_cb_t,
        arg: *mut ::std::os::raw::c_void,
        async_: *mut ucs_async_context_t,
    ) -> ucs_status_t;
    pub fn ucs_async_add_timer(
        mode: ucs_async_mode_t,
        interval: ucs_time_t,
        cb: ucs_async_event_cb_t,
        arg: *mut ::std::os::raw::c_void,
        async_: *mut ucs_async_context_t,
        timer_id_p: *mut ::std::os::raw::c_int,
    ) -> ucs_status_t;
    pub fn ucs_async_remove_handler(
        id: ::std::os::raw::c_int,
        sync: ::std::os::raw::c_int,
    ) -> ucs_status_t;
    pub fn ucs_async_modify_handler(
        fd: ::std::os::raw::c_int,
        events: ucs_event_set_types_t,
    ) -> ucs_status_t;
    pub fn ucs_async_context_create(
        mode: ucs_async_mode_t,
        async_p: *mut *mut ucs_async_context_t,
    ) -> ucs_status_t;
    pub fn ucs_async_context_destroy(async_: *mut ucs_async_context_t);
    pub fn ucs_async_poll(async_: *mut ucs_async_context_t);
    pub fn ucs_debug_disable_signal(signum: ::std::os::raw::c_int);
    pub fn ucs_debug_asan_validate_address(
        ptr_name: *const ::std::os::raw::c_char,
        address: *mut ::std::os::raw::c_void,
        size: usize,
    );
    #[link_name = "ucs_list_head_init__ucx_sys"]
    pub fn ucs_list_head_init(head: *mut ucs_list_link_t);
    #[link_name = "ucs_list_insert_replace__ucx_sys"]
    pub fn ucs_list_insert_replace(
        prev: *mut ucs_list_link_t,
        next: *mut ucs_list_link_t,
        elem: *mut ucs_list_link_t,
    );
    #[link_name = "ucs_list_replace__ucx_sys"]
    pub fn ucs_list_replace(elem: *mut ucs_list_link_t, replacement: *mut ucs_list_link_t);
    #[link_name = "ucs_list_insert_after__ucx_sys"]
    pub fn ucs_list_insert_after(pos: *mut ucs_list_link_t, new_link: *mut ucs_list_link_t);
    #[link_name = "ucs_list_insert_before__ucx_sys"]
    pub fn ucs_list_insert_before(pos: *mut ucs_list_link_t, new_link: *mut ucs_list_link_t);
    #[link_name = "ucs_list_del__ucx_sys"]
    pub fn ucs_list_del(elem: *mut ucs_list_link_t);
    #[link_name = "ucs_list_is_empty__ucx_sys"]
    pub fn ucs_list_is_empty(head: *const ucs_list_link_t) -> ::std::os::raw::c_int;
    #[link_name = "ucs_list_is_first__ucx_sys"]
    pub fn ucs_list_is_first(
        head: *const ucs_list_link_t,
        elem: *const ucs_list_link_t,
    ) -> ::std::os::raw::c_int;
    #[link_name = "ucs_list_is_last__ucx_sys"]
    pub fn ucs_list_is_last(
        head: *const ucs_list_link_t,
        elem: *const ucs_list_link_t,
    ) -> ::std::os::raw::c_int;
    #[link_name = "ucs_list_is_only__ucx_sys"]
    pub fn ucs_list_is_only(
        head: *const ucs_list_link_t,
        elem: *const ucs_list_link_t,
    ) -> ::std::os::raw::c_int;
    #[link_name = "ucs_list_splice_tail__ucx_sys"]
    pub fn ucs_list_splice_tail(head: *mut ucs_list_link_t, newlist: *mut ucs_list_link_t);
    #[link_name = "ucs_list_length__ucx_sys"]
    pub fn ucs_list_length(head: *mut ucs_list_link_t) -> ::std::os::raw::c_ulong;
    pub fn ucs_callbackq_init(cbq: *mut ucs_callbackq_t) -> ucs_status_t;
    pub fn ucs_callbackq_cleanup(cbq: *mut ucs_callbackq_t);
    pub fn ucs_callbackq_add(
        cbq: *mut ucs_callbackq_t,
        cb: ucs_callback_t,
        arg: *mut ::std::os::raw::c_void,
    ) -> ::std::os::raw::c_int;
    pub fn ucs_callbackq_remove(
        cbq: *mut ucs_callbackq_t,
        id: ::std::os::raw::c_int,
    ) -> *mut ::std::os::raw::c_void;
    pub fn ucs_callbackq_add_safe(
        cbq: *mut ucs_callbackq_t,
        cb: ucs_callback_t,
        arg: *mut ::std::os::raw::c_void,
    ) -> ::std::os::raw::c_int;
    pub fn ucs_callbackq_remove_safe(
        cbq: *mut ucs_callbackq_t,
        id: ::std::os::raw::c_int,
    ) -> *mut ::std::os::raw::c_void;
    pub fn ucs_callbackq_add_oneshot(
        cbq: *mut ucs_callbackq_t,
        key: ucs_callbackq_key_t,
        cb: ucs_callback_t,
        arg: *mut ::std::os::raw::c_void,
    );
    pub fn ucs_callbackq_remove_oneshot(
        cbq: *mut ucs_callbackq_t,
        key: ucs_callbackq_key_t,
        pred: ucs_callbackq_predicate_t,
        arg: *mut ::std::os::raw::c_void,
    );
    #[link_name = "ucs_callbackq_dispatch__ucx_sys"]
    pub fn ucs_callbackq_dispatch(cbq: *mut ucs_callbackq_t) -> ::std::os::raw::c_uint;
    #[link_name = "ucs_linear_func_make__ucx_sys"]
    pub fn ucs_linear_func_make(c: f64, m: f64) -> ucs_linear_func_t;
    #[link_name = "ucs_linear_func_apply__ucx_sys"]
    pub fn ucs_linear_func_apply(f: ucs_linear_func_t, x: f64) -> f64;
    #[link_name = "ucs_linear_func_add__ucx_sys"]
    pub fn ucs_linear_func_add(
        func1: ucs_linear_func_t,
        func2: ucs_linear_func_t,
    ) -> ucs_linear_func_t;
    #[link_name = "ucs_linear_func_add3__ucx_sys"]
    pub fn ucs_linear_func_add3(
        func1: ucs_linear_func_t,
        func2: ucs_linear_func_t,
        func3: ucs_linear_func_t,
    ) -> ucs_linear_func_t;
    #[link_name = "ucs_linear_func_sub__ucx_sys"]
    pub fn ucs_linear_func_sub(
        func1: ucs_linear_func_t,
        func2: ucs_linear_func_t,
    ) -> ucs_linear_func_t;
    #[link_name = "ucs_linear_func_add_inplace__ucx_sys"]
    pub fn ucs_linear_func_add_inplace(func1: *mut ucs_linear_func_t, func2: ucs_linear_func_t);
    #[link_name = "ucs_linear_func_compose__ucx_sys"]
    pub fn ucs_linear_func_compose(
        outer: ucs_linear_func_t,
        inner: ucs_linear_func_t,
    ) -> ucs_linear_func_t;
    #[link_name = "ucs_linear_func_intersect__ucx_sys"]
    pub fn ucs_linear_func_intersect(
        func1: ucs_linear_func_t,
        func2: ucs_linear_func_t,
        x_intersect: *mut f64,
    ) -> ucs_status_t;
    #[link_name = "ucs_linear_func_add_value_at__ucx_sys"]
    pub fn ucs_linear_func_add_value_at(
        func: *mut ucs_linear_func_t,
        baseline_func: ucs_linear_func_t,
        baseline_x: f64,
    );
    #[link_name = "ucs_linear_func_is_equal__ucx_sys"]
    pub fn ucs_linear_func_is_equal(
        func1: ucs_linear_func_t,
        func2: ucs_linear_func_t,
        epsilon: f64,
    ) -> ::std::os::raw::c_int;
    #[link_name = "ucs_linear_func_is_zero__ucx_sys"]
    pub fn ucs_linear_func_is_zero(func: ucs_linear_func_t, epsilon: f64) -> ::std::os::raw::c_int;
    pub static mut ucs_stats_formats_names: [*const ::std::os::raw::c_char; 0usize];
    pub fn ucs_stats_get_root() -> *mut ucs_stats_node_t;
    pub static mut ucs_numa_policy_names: [*const ::std::os::raw::c_char; 0usize];
    pub fn ucs_numa_init();
    pub fn ucs_numa_cleanup();
    pub fn ucs_numa_num_configured_cpus() -> ::std::os::raw::c_uint;
    pub fn ucs_numa_num_configured_nodes() -> ::std::os::raw::c_uint;
    pub fn ucs_numa_node_of_cpu(cpu: ::std::os::raw::c_int) -> ucs_numa_node_t;
    pub fn ucs_numa_node_of_device(dev_path: *const ::std::os::raw::c_char) -> ucs_numa_node_t;
    pub fn ucs_numa_distance(node1: ucs_numa_node_t, node2: ucs_numa_node_t)
        -> ucs_numa_distance_t;
    pub static ucs_topo_default_distance: ucs_sys_dev_distance_t;
    pub static ucs_topo_max_distance: ucs_sys_dev_distance_t;
    pub fn ucs_sys_topo_reset_provider();
    pub fn ucs_sys_topo_provider_push(ops: *const ucs_sys_topo_ops_t) -> ucs_status_t;
    pub fn ucs_sys_topo_provider_pop();
    pub fn ucs_topo_find_device_by_bus_id(
        bus_id: *const ucs_sys_bus_id_t,
        sys_dev: *mut ucs_sys_device_t,
    ) -> ucs_status_t;
    pub fn ucs_topo_find_device_by_bus_id_and_user_value(
        bus_id: *const ucs_sys_bus_id_t,
        user_value: usize,
        sys_dev_p: *mut ucs_sys_device_t,
    ) -> ucs_status_t;
    pub fn ucs_topo_get_device_bus_id(
        sys_dev: ucs_sys_device_t,
        bus_id: *mut ucs_sys_bus_id_t,
    ) -> ucs_status_t;
    pub fn ucs_topo_get_bus_id_bit_repr(bus_id: *const ucs_sys_bus_id_t) -> ucs_bus_id_bit_rep_t;
    pub fn ucs_topo_get_distance(
        device1: ucs_sys_device_t,
        device2: ucs_sys_device_t,
        distance: *mut ucs_sys_dev_distance_t,
    ) -> ucs_status_t;
    pub fn ucs_topo_get_memory_distance(
        device: ucs_sys_device_t,
        distance: *mut ucs_sys_dev_distance_t,
    );
    pub fn ucs_topo_get_memory_distance_for_cpuset(
        device: ucs_sys_device_t,
        cpuset: *const ucs_cpu_set_t,
        distance: *mut ucs_sys_dev_distance_t,
    );
    pub fn ucs_topo_distance_str(
        distance: *const ucs_sys_dev_distance_t,
        buffer: *mut ::std::os::raw::c_char,
        max: usize,
    ) -> *const ::std::os::raw::c_char;
    pub fn ucs_topo_distance_cmp(
        distance1: *const ucs_sys_dev_distance_t,
        distance2: *const ucs_sys_dev_distance_t,
    ) -> ::std::os::raw::c_int;
    pub fn ucs_topo_get_sysfs_dev(
        dev_name: *const ::std::os::raw::c_char,
        sysfs_path: *const ::std::os::raw::c_char,
        name_priority: ::std::os::raw::c_uint,
    ) -> ucs_sys_device_t;
    pub fn ucs_topo_sys_device_bdf_name(
        sys_dev: ucs_sys_device_t,
        buffer: *mut ::std::os::raw::c_char,
        max: usize,
    ) -> *const ::std::os::raw::c_char;
    pub fn ucs_topo_find_device_by_bdf_name(
        name: *const ::std::os::raw::c_char,
        sys_dev: *mut ucs_sys_device_t,
    ) -> ucs_status_t;
    pub fn ucs_topo_sys_device_set_name(
        sys_dev: ucs_sys_device_t,
        name: *const ::std::os::raw::c_char,
        priority: ::std::os::raw::c_uint,
    ) -> ucs_status_t;
    pub fn ucs_topo_get_pci_bw(
        dev_name: *const ::std::os::raw::c_char,
        sysfs_path: *const ::std::os::raw::c_char,
    ) -> f64;
    pub fn ucs_topo_resolve_sysfs_path(
        dev_path: *const ::std::os::raw::c_char,
        path_buffer: *mut ::std::os::raw::c_char,
    ) -> *const ::std::os::raw::c_char;
    pub fn ucs_topo_sys_device_get_name(sys_dev: ucs_sys_device_t)
        -> *const ::std::os::raw::c_char;
    pub fn ucs_topo_sys_device_get_numa_node(sys_dev: ucs_sys_device_t) -> ucs_numa_node_t;
    pub fn ucs_topo_sys_device_set_numa_node(
        sys_dev: ucs_sys_device_t,
        numa_node: ucs_numa_node_t,
    ) -> ucs_status_t;
    pub fn ucs_topo_sys_device_get_user_value(sys_dev: ucs_sys_device_t) -> usize;
    pub fn ucs_topo_sys_device_set_sys_dev_aux(
        sys_dev: ucs_sys_device_t,
        sys_dev_aux: ucs_sys_device_t,
    ) -> ucs_status_t;
    pub fn ucs_topo_sys_device_enable_aux_path(sys_dev: ucs_sys_device_t) -> ucs_status_t;
    pub fn ucs_topo_is_reachable(
        sys_dev: ucs_sys_device_t,
        sys_dev_mem: ucs_sys_device_t,
    ) -> ::std::os::raw::c_int;
    pub fn ucs_topo_is_sibling(
        sys_dev: ucs_sys_device_t,
        sys_dev_mem: ucs_sys_device_t,
    ) -> ::std::os::raw::c_int;
    pub fn ucs_topo_device_has_sibling(sys_dev: ucs_sys_device_t) -> ::std::os::raw::c_int;
    pub fn ucs_topo_num_devices() -> ::std::os::raw::c_uint;
    pub fn ucs_topo_print_info(stream: *mut FILE);
    pub fn ucs_topo_extract_state() -> *mut ucs_global_state_t;
    pub fn ucs_topo_restore_state(state: *mut ucs_global_state_t);
    pub fn ucs_topo_init();
    pub fn ucs_topo_cleanup();
    pub fn uct_md_mem_query(
        md: uct_md_h,
        address: *const ::std::os::raw::c_void,
        length: usize,
        mem_attr: *mut uct_md_mem_attr_t,
    ) -> ucs_status_t;
    pub static mut uct_alloc_method_names: [*const ::std::os::raw::c_char; 0usize];
    pub static mut uct_device_type_names: [*const ::std::os::raw::c_char; 0usize];
    pub fn uct_query_components(
        components_p: *mut *mut uct_component_h,
        num_components_p: *mut ::std::os::raw::c_uint,
    ) -> ucs_status_t;
    pub fn uct_release_component_list(components: *mut uct_component_h);
    pub fn uct_component_query(
        component: uct_component_h,
        component_attr: *mut uct_component_attr_t,
    ) -> ucs_status_t;
    pub fn uct_md_open(
        component: uct_component_h,
        md_name: *const ::std::os::raw::c_char,
        config: *const uct_md_config_t,
        md_p: *mut uct_md_h,
    ) -> ucs_status_t;
    pub fn uct_md_close(md: uct_md_h);
    pub fn uct_md_query_tl_resources(
        md: uct_md_h,
        resources_p: *mut *mut uct_tl_resource_desc_t,
        num_resources_p: *mut ::std::os::raw::c_uint,
    ) -> ucs_status_t;
    pub fn uct_release_tl_resource_list(resources: *mut uct_tl_resource_desc_t);
    pub fn uct_worker_create(
        async_: *mut ucs_async_context_t,
        thread_mode: ucs_thread_mode_t,
        worker_p: *mut uct_worker_h,
    ) -> ucs_status_t;
    pub fn uct_worker_destroy(worker: uct_worker_h);
    pub fn uct_worker_progress_register_safe(
        worker: uct_worker_h,
        func: ucs_callback_t,
        arg: *mut ::std::os::raw::c_void,
        flags: ::std::os::raw::c_uint,
        id_p: *mut uct_worker_cb_id_t,
    );
    pub fn uct_worker_progress_unregister_safe(worker: uct_worker_h, id_p: *mut uct_worker_cb_id_t);
    pub fn uct_md_iface_config_read(
        md: uct_md_h,
        tl_name: *const ::std::os::raw::c_char,
        env_prefix: *const ::std::os::raw::c_char,
        filename: *const ::std::os::raw::c_char,
        config_p: *mut *mut uct_iface_config_t,
    ) -> ucs_status_t;
    pub fn uct_config_release(config: *mut ::std::os::raw::c_void);
    pub fn uct_config_get(
        config: *mut ::std::os::raw::c_void,
        name: *const ::std::os::raw::c_char,
        value: *mut ::std::os::raw::c_char,
        max: usize,
    ) -> ucs_status_t;
    pub fn uct_config_modify(
        config: *mut ::std::os::raw::c_void,
        name: *const ::std::os::raw::c_char,
        value: *const ::std::os::raw::c_char,
    ) -> ucs_status_t;
    pub fn uct_iface_open(
        md: uct_md_h,
        worker: uct_worker_h,
        params: *const uct_iface_params_t,
        config: *const uct_iface_config_t,
        iface_p: *mut uct_iface_h,
    ) -> ucs_status_t;
    pub fn uct_iface_close(iface: uct_iface_h);
    pub fn uct_iface_query(iface: uct_iface_h, iface_attr: *mut uct_iface_attr_t) -> ucs_status_t;
    pub fn uct_iface_get_device_address(
        iface: uct_iface_h,
        addr: *mut uct_device_addr_t,
    ) -> ucs_status_t;
    pub fn uct_iface_get_address(iface: uct_iface_h, addr: *mut uct_iface_addr_t) -> ucs_status_t;
    pub fn uct_iface_is_reachable(
        iface: uct_iface_h,
        dev_addr: *const uct_device_addr_t,
        iface_addr: *const uct_iface_addr_t,
    ) -> ::std::os::raw::c_int;
    pub fn uct_ep_check(
        ep: uct_ep_h,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    pub fn uct_iface_event_fd_get(
        iface: uct_iface_h,
        fd_p: *mut ::std::os::raw::c_int,
    ) -> ucs_status_t;
    pub fn uct_iface_event_arm(iface: uct_iface_h, events: ::std::os::raw::c_uint) -> ucs_status_t;
    pub fn uct_iface_mem_alloc(
        iface: uct_iface_h,
        length: usize,
        flags: ::std::os::raw::c_uint,
        name: *const ::std::os::raw::c_char,
        mem: *mut uct_allocated_memory_t,
    ) -> ucs_status_t;
    pub fn uct_iface_mem_free(mem: *const uct_allocated_memory_t);
    pub fn uct_iface_set_am_handler(
        iface: uct_iface_h,
        id: u8,
        cb: uct_am_callback_t,
        arg: *mut ::std::os::raw::c_void,
        flags: u32,
    ) -> ucs_status_t;
    pub fn uct_iface_set_am_tracer(
        iface: uct_iface_h,
        tracer: uct_am_tracer_t,
        arg: *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn uct_iface_accept(iface: uct_iface_h, conn_request: uct_conn_request_h) -> ucs_status_t;
    pub fn uct_iface_reject(iface: uct_iface_h, conn_request: uct_conn_request_h) -> ucs_status_t;
    pub fn uct_ep_create(params: *const uct_ep_params_t, ep_p: *mut uct_ep_h) -> ucs_status_t;
    pub fn uct_ep_connect(ep: uct_ep_h, params: *const uct_ep_connect_params_t) -> ucs_status_t;
    pub fn uct_ep_disconnect(ep: uct_ep_h, flags: ::std::os::raw::c_uint) -> ucs_status_t;
    pub fn uct_ep_destroy(ep: uct_ep_h);
    pub fn uct_ep_get_address(ep: uct_ep_h, addr: *mut uct_ep_addr_t) -> ucs_status_t;
    pub fn uct_ep_connect_to_ep(
        ep: uct_ep_h,
        dev_addr: *const uct_device_addr_t,
        ep_addr: *const uct_ep_addr_t,
    ) -> ucs_status_t;
    pub fn uct_md_query(md: uct_md_h, md_attr: *mut uct_md_attr_t) -> ucs_status_t;
    pub fn uct_md_mem_advise(
        md: uct_md_h,
        memh: uct_mem_h,
        addr: *mut ::std::os::raw::c_void,
        length: usize,
        advice: uct_mem_advice_t,
    ) -> ucs_status_t;
    pub fn uct_md_mem_reg(
        md: uct_md_h,
        address: *mut ::std::os::raw::c_void,
        length: usize,
        flags: ::std::os::raw::c_uint,
        memh_p: *mut uct_mem_h,
    ) -> ucs_status_t;
    pub fn uct_md_mem_dereg(md: uct_md_h, memh: uct_mem_h) -> ucs_status_t;
    pub fn uct_md_detect_memory_type(
        md: uct_md_h,
        addr: *const ::std::os::raw::c_void,
        length: usize,
        mem_type_p: *mut ucs_memory_type_t,
    ) -> ucs_status_t;
    pub fn uct_mem_alloc(
        length: usize,
        methods: *const uct_alloc_method_t,
        num_methods: ::std::os::raw::c_uint,
        params: *const uct_mem_alloc_params_t,
        mem: *mut uct_allocated_memory_t,
    ) -> ucs_status_t;
    pub fn uct_mem_free(mem: *const uct_allocated_memory_t) -> ucs_status_t;
    pub fn uct_md_config_read(
        component: uct_component_h,
        env_prefix: *const ::std::os::raw::c_char,
        filename: *const ::std::os::raw::c_char,
        config_p: *mut *mut uct_md_config_t,
    ) -> ucs_status_t;
    pub fn uct_md_is_sockaddr_accessible(
        md: uct_md_h,
        sockaddr: *const ucs_sock_addr_t,
        mode: uct_sockaddr_accessibility_t,
    ) -> ::std::os::raw::c_int;
    pub fn uct_md_mkey_pack(
        md: uct_md_h,
        memh: uct_mem_h,
        rkey_buffer: *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn uct_rkey_unpack(
        component: uct_component_h,
        rkey_buffer: *const ::std::os::raw::c_void,
        rkey_ob: *mut uct_rkey_bundle_t,
    ) -> ucs_status_t;
    pub fn uct_rkey_ptr(
        component: uct_component_h,
        rkey_ob: *mut uct_rkey_bundle_t,
        remote_addr: u64,
        addr_p: *mut *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn uct_rkey_release(
        component: uct_component_h,
        rkey_ob: *const uct_rkey_bundle_t,
    ) -> ucs_status_t;
    #[link_name = "uct_worker_progress__ucx_sys"]
    pub fn uct_worker_progress(worker: uct_worker_h) -> ::std::os::raw::c_uint;
    #[link_name = "uct_iface_flush__ucx_sys"]
    pub fn uct_iface_flush(
        iface: uct_iface_h,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_iface_fence__ucx_sys"]
    pub fn uct_iface_fence(iface: uct_iface_h, flags: ::std::os::raw::c_uint) -> ucs_status_t;
    #[link_name = "uct_iface_release_desc__ucx_sys"]
    pub fn uct_iface_release_desc(desc: *mut ::std::os::raw::c_void);
    #[link_name = "uct_ep_put_short__ucx_sys"]
    pub fn uct_ep_put_short(
        ep: uct_ep_h,
        buffer: *const ::std::os::raw::c_void,
        length: ::std::os::raw::c_uint,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_put_bcopy__ucx_sys"]
    pub fn uct_ep_put_bcopy(
        ep: uct_ep_h,
        pack_cb: uct_pack_callback_t,
        arg: *mut ::std::os::raw::c_void,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> isize;
    #[link_name = "uct_ep_put_zcopy__ucx_sys"]
    pub fn uct_ep_put_zcopy(
        ep: uct_ep_h,
        iov: *const uct_iov_t,
        iovcnt: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_get_short__ucx_sys"]
    pub fn uct_ep_get_short(
        ep: uct_ep_h,
        buffer: *mut ::std::os::raw::c_void,
        length: ::std::os::raw::c_uint,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_get_bcopy__ucx_sys"]
    pub fn uct_ep_get_bcopy(
        ep: uct_ep_h,
        unpack_cb: uct_unpack_callback_t,
        arg: *mut ::std::os::raw::c_void,
        length: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_get_zcopy__ucx_sys"]
    pub fn uct_ep_get_zcopy(
        ep: uct_ep_h,
        iov: *const uct_iov_t,
        iovcnt: usize,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_am_short__ucx_sys"]
    pub fn uct_ep_am_short(
        ep: uct_ep_h,
        id: u8,
        header: u64,
        payload: *const ::std::os::raw::c_void,
        length: ::std::os::raw::c_uint,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_am_short_iov__ucx_sys"]
    pub fn uct_ep_am_short_iov(
        ep: uct_ep_h,
        id: u8,
        iov: *const uct_iov_t,
        iovcnt: usize,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_am_bcopy__ucx_sys"]
    pub fn uct_ep_am_bcopy(
        ep: uct_ep_h,
        id: u8,
        pack_cb: uct_pack_callback_t,
        arg: *mut ::std::os::raw::c_void,
        flags: ::std::os::raw::c_uint,
    ) -> isize;
    #[link_name = "uct_ep_am_zcopy__ucx_sys"]
    pub fn uct_ep_am_zcopy(
        ep: uct_ep_h,
        id: u8,
        header: *const ::std::os::raw::c_void,
        header_length: ::std::os::raw::c_uint,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_atomic_cswap64__ucx_sys"]
    pub fn uct_ep_atomic_cswap64(
        ep: uct_ep_h,
        compare: u64,
        swap: u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
        result: *mut u64,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_atomic_cswap32__ucx_sys"]
    pub fn uct_ep_atomic_cswap32(
        ep: uct_ep_h,
        compare: u32,
        swap: u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
        result: *mut u32,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_atomic32_post__ucx_sys"]
    pub fn uct_ep_atomic32_post(
        ep: uct_ep_h,
        opcode: uct_atomic_op_t,
        value: u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_atomic64_post__ucx_sys"]
    pub fn uct_ep_atomic64_post(
        ep: uct_ep_h,
        opcode: uct_atomic_op_t,
        value: u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_atomic32_fetch__ucx_sys"]
    pub fn uct_ep_atomic32_fetch(
        ep: uct_ep_h,
        opcode: uct_atomic_op_t,
        value: u32,
        result: *mut u32,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_atomic64_fetch__ucx_sys"]
    pub fn uct_ep_atomic64_fetch(
        ep: uct_ep_h,
        opcode: uct_atomic_op_t,
        value: u64,
        result: *mut u64,
        remote_addr: u64,
        rkey: uct_rkey_t,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_pending_add__ucx_sys"]
    pub fn uct_ep_pending_add(
        ep: uct_ep_h,
        req: *mut uct_pending_req_t,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_pending_purge__ucx_sys"]
    pub fn uct_ep_pending_purge(
        ep: uct_ep_h,
        cb: uct_pending_purge_callback_t,
        arg: *mut ::std::os::raw::c_void,
    );
    #[link_name = "uct_ep_flush__ucx_sys"]
    pub fn uct_ep_flush(
        ep: uct_ep_h,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_fence__ucx_sys"]
    pub fn uct_ep_fence(ep: uct_ep_h, flags: ::std::os::raw::c_uint) -> ucs_status_t;
    #[link_name = "uct_ep_tag_eager_short__ucx_sys"]
    pub fn uct_ep_tag_eager_short(
        ep: uct_ep_h,
        tag: uct_tag_t,
        data: *const ::std::os::raw::c_void,
        length: usize,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_tag_eager_bcopy__ucx_sys"]
    pub fn uct_ep_tag_eager_bcopy(
        ep: uct_ep_h,
        tag: uct_tag_t,
        imm: u64,
        pack_cb: uct_pack_callback_t,
        arg: *mut ::std::os::raw::c_void,
        flags: ::std::os::raw::c_uint,
    ) -> isize;
    #[link_name = "uct_ep_tag_eager_zcopy__ucx_sys"]
    pub fn uct_ep_tag_eager_zcopy(
        ep: uct_ep_h,
        tag: uct_tag_t,
        imm: u64,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_t;
    #[link_name = "uct_ep_tag_rndv_zcopy__ucx_sys"]
    pub fn uct_ep_tag_rndv_zcopy(
        ep: uct_ep_h,
        tag: uct_tag_t,
        header: *const ::std::os::raw::c_void,
        header_length: ::std::os::raw::c_uint,
        iov: *const uct_iov_t,
        iovcnt: usize,
        flags: ::std::os::raw::c_uint,
        comp: *mut uct_completion_t,
    ) -> ucs_status_ptr_t;
    #[link_name = "uct_ep_tag_rndv_cancel__ucx_sys"]
    pub fn uct_ep_tag_rndv_cancel(ep: uct_ep_h, op: *mut ::std::os::raw::c_void) -> ucs_status_t;
    #[link_name = "uct_ep_tag_rndv_request__ucx_sys"]
    pub fn uct_ep_tag_rndv_request(
        ep: uct_ep_h,
        tag: uct_tag_t,
        header: *const ::std::os::raw::c_void,
        header_length: ::std::os::raw::c_uint,
        flags: ::std::os::raw::c_uint,
    ) -> ucs_status_t;
    #[link_name = "uct_iface_tag_recv_zcopy__ucx_sys"]
    pub fn uct_iface_tag_recv_zcopy(
        iface: uct_iface_h,
        tag: uct_tag_t,
        tag_mask: uct_tag_t,
        iov: *const uct_iov_t,
        iovcnt: usize,
        ctx: *mut uct_tag_context_t,
    ) -> ucs_status_t;
    #[link_name = "uct_iface_tag_recv_cancel__ucx_sys"]
    pub fn uct_iface_tag_recv_cancel(
        iface: uct_iface_h,
        ctx: *mut uct_tag_context_t,
        force: ::std::os::raw::c_int,
    ) -> ucs_status_t;
    #[link_name = "uct_iface_progress_enable__ucx_sys"]
    pub fn uct_iface_progress_enable(iface: uct_iface_h, flags: ::std::os::raw::c_uint);
    #[link_name = "uct_iface_progress_disable__ucx_sys"]
    pub fn uct_iface_progress_disable(iface: uct_iface_h, flags: ::std::os::raw::c_uint);
    #[link_name = "uct_iface_progress__ucx_sys"]
    pub fn uct_iface_progress(iface: uct_iface_h) -> ::std::os::raw::c_uint;
    pub fn uct_cm_open(
        component: uct_component_h,
        worker: uct_worker_h,
        config: *const uct_cm_config_t,
        cm_p: *mut uct_cm_h,
    ) -> ucs_status_t;
    pub fn uct_cm_close(cm: uct_cm_h);
    pub fn uct_cm_query(cm: uct_cm_h, cm_attr: *mut uct_cm_attr_t) -> ucs_status_t;
    pub fn uct_cm_config_read(
        component: uct_component_h,
        env_prefix: *const ::std::os::raw::c_char,
        filename: *const ::std::os::raw::c_char,
        config_p: *mut *mut uct_cm_config_t,
    ) -> ucs_status_t;
    pub fn uct_cm_client_ep_conn_notify(ep: uct_ep_h) -> ucs_status_t;
    pub fn uct_listener_create(
        cm: uct_cm_h,
        saddr: *const sockaddr,
        socklen: socklen_t,
        params: *const uct_listener_params_t,
        listener_p: *mut uct_listener_h,
    ) -> ucs_status_t;
    pub fn uct_listener_destroy(listener: uct_listener_h);
    pub fn uct_listener_reject(
        listener: uct_listener_h,
        conn_request: uct_conn_request_h,
    ) -> ucs_status_t;
    pub fn uct_listener_query(
        listener: uct_listener_h,
        listener_attr: *mut uct_listener_attr_t,
    ) -> ucs_status_t;
    #[link_name = "uct_completion_update_status__ucx_sys"]
    pub fn uct_completion_update_status(comp: *mut uct_completion_t, status: ucs_status_t);
    pub fn ucp_device_local_mem_list_create(
        params: *const ucp_device_mem_list_params_t,
        mem_list_h: *mut ucp_device_local_mem_list_h,
    ) -> ucs_status_t;
    pub fn ucp_device_remote_mem_list_create(
        params: *const ucp_device_mem_list_params_t,
        mem_list_h: *mut ucp_device_remote_mem_list_h,
    ) -> ucs_status_t;
    pub fn ucp_device_get_mem_list_length(mem_list_h: *const ::std::os::raw::c_void) -> u32;
    pub fn ucp_device_mem_list_release(mem_list_h: *mut ::std::os::raw::c_void);
    pub fn ucp_device_counter_init(
        worker: ucp_worker_h,
        params: *const ucp_device_counter_params_t,
        counter_ptr: *mut ::std::os::raw::c_void,
    ) -> ucs_status_t;
    pub fn ucp_device_counter_read(
        worker: ucp_worker_h,
        params: *const ucp_device_counter_params_t,
        counter_ptr: *mut ::std::os::raw::c_void,
    ) -> u64;
    pub fn ucx_sys_set_log_sink(sink: ucx_sys_log_sink_t);
    pub fn ucx_sys_print_settings(stream: *mut FILE);
    pub fn ucx_sys_make_atomics_abortable();
}
