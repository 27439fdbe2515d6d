//! Agents, their backends and their memory.

use std::ffi::CString;

use ucx_nixl::{Agent, Backend, Config, List, MemType, Params, RegDescriptor};

use crate::boundary::{Code, Out, Text, as_backend_error, c_string, export};
use crate::collections::ParamsHandle;
use crate::options::{OptArgs, backends};

/// `nixl_capi_agent_config_t`. The fields that nothing reads have no effect here.
#[repr(C)]
struct AgentConfig {
    _enable_prog_thread: bool,
    enable_listen_thread: bool,
    listen_port: i32,
    _thread_sync: u32,
    _num_workers: u32,
    _pthr_delay_us: u64,
    _lthr_delay_us: u64,
    capture_telemetry: bool,
}

/// A backend's handle. It points to a constant, since `nixl-sys` never destroys the handle that it
/// gets for a request.
pub fn handle_of(backend: Backend) -> &'static Backend {
    match backend {
        Backend::Ucx => &Backend::Ucx,
        Backend::Posix => &Backend::Posix,
    }
}

export! {
    fn create_agent(name: Text<'_>, agent: Out<'_, *mut Agent>) {
        agent.hand_over(Agent::new(&name, Config::default()).map_err(as_backend_error)?);
    }

    fn create_configured_agent(name: Text<'_>, given: &AgentConfig, agent: Out<'_, *mut Agent>) {
        let port = given.enable_listen_thread.then(|| u16::try_from(given.listen_port));
        let listen_port = port.transpose().map_err(|_| Code::InvalidParam)?;
        let config = Config { listen_port, capture_telemetry: given.capture_telemetry };
        agent.hand_over(Agent::new(&name, config).map_err(as_backend_error)?);
    }

    fn destroy_agent(_agent: Box<Agent>) {}

    fn get_available_plugins(_agent: &Agent, plugins: Out<'_, *mut Vec<CString>>) {
        plugins.hand_over(Backend::ALL.map(|backend| c_string(backend.name())).into());
    }

    fn get_plugin_params(
        _agent: &Agent,
        name: Text<'_>,
        mem_types: Out<'_, *mut Vec<MemType>>,
        params: Out<'_, *mut ParamsHandle>,
    ) {
        let plugin = Backend::named(&name).map_err(as_backend_error)?;
        mem_types.hand_over(plugin.mem_types().into());
        params.hand_over(plugin.default_params().into());
    }

    fn create_backend(agent: &Agent, plugin: Text<'_>, given: &ParamsHandle, backend: Out<'_, &Backend>) {
        backend.set(handle_of(agent.create_backend(&plugin, given.params.clone()).map_err(as_backend_error)?));
    }

    /// The backend lasts as long as its agent.
    fn destroy_backend(_backend: &Backend) {}

    fn get_backend_params(
        agent: &Agent,
        backend: &Backend,
        mem_types: Out<'_, *mut Vec<MemType>>,
        params: Out<'_, *mut ParamsHandle>,
    ) {
        params.hand_over(agent.backend_params(*backend).map_err(as_backend_error)?.clone().into());
        mem_types.hand_over(backend.mem_types().into());
    }

    fn register_mem(agent: &Agent, list: &List<RegDescriptor>, args: Option<&OptArgs>) {
        // SAFETY: NIXL's callers keep registered memory valid.
        unsafe { agent.register(list, backends(args)) }?;
    }

    fn deregister_mem(agent: &Agent, list: &List<RegDescriptor>, args: Option<&OptArgs>) {
        agent.deregister(list, backends(args))?;
    }

    fn query_mem(
        agent: &Agent,
        list: &List<RegDescriptor>,
        answers: &mut Vec<Option<Params>>,
        args: Option<&OptArgs>,
    ) {
        *answers = agent.query(list, backends(args))?;
    }
}
