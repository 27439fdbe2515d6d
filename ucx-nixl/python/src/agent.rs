//! The agent, and the handles other than requests that it makes.

use pyo3::prelude::*;
use ucx_nixl::{Backend, Config, Options, Params, Route, XferOp};

use crate::convert::{self, Indices, Rows, backend, backends, handle_of};
use crate::errors::{detached, raised};
use crate::request::Request;
use crate::unlocked::Unlocked;

#[derive(Debug)]
#[pyclass(frozen, module = "nixl._native")]
pub struct Agent(Unlocked<ucx_nixl::Agent>);

#[derive(Debug)]
#[pyclass(frozen, module = "nixl._native")]
pub struct PreparedList(Unlocked<ucx_nixl::PreparedList>);

#[derive(Debug)]
#[pyclass(frozen, module = "nixl._native")]
pub struct View {
    #[pyo3(get)]
    handle: u64,
    _view: Unlocked<ucx_nixl::View>,
}

/// Whether it writes, its notification, its backends, and whether to count blocks unmerged.
#[derive(FromPyObject)]
struct RequestOptions(bool, Vec<u8>, Vec<usize>, bool);

impl RequestOptions {
    fn split(self) -> PyResult<(XferOp, Options)> {
        let RequestOptions(is_write, message, handles, skip_merge) = self;
        let notification = Some(message).filter(|message| !message.is_empty());
        let op = if is_write { XferOp::Write } else { XferOp::Read };
        Ok((op, Options { backends: backends(handles)?, notification, skip_merge }))
    }
}

fn route((host, port, label): (String, u16, String)) -> Route {
    Route { host, port, label }
}

fn mem_type_codes(backend: Backend) -> [u32; 2] {
    backend.mem_types().map(|mem_type| mem_type as u32)
}

#[pyfunction]
pub fn plugins() -> [&'static str; 2] {
    Backend::ALL.map(Backend::name)
}

#[pyfunction]
pub fn plugin(py: Python, name: &str) -> PyResult<(Params, [u32; 2])> {
    let plugin = Backend::named(name).map_err(|error| raised(py, error))?;
    Ok((plugin.default_params(), mem_type_codes(plugin)))
}

#[pymethods]
impl Agent {
    #[new]
    fn new(
        py: Python,
        name: &str,
        listen_port: Option<u16>,
        capture_telemetry: bool,
    ) -> PyResult<Agent> {
        let agent = ucx_nixl::Agent::new(name, Config { listen_port, capture_telemetry });
        Ok(Agent(Unlocked::new(agent.map_err(|error| raised(py, error))?)))
    }

    fn create_backend(&self, py: Python, plugin: &str, params: Params) -> PyResult<usize> {
        detached(py, || self.0.create_backend(plugin, params)).map(handle_of)
    }

    fn backend_params(&self, py: Python, handle: usize) -> PyResult<(Params, [u32; 2])> {
        let backend = backend(handle)?;
        let params = self.0.backend_params(backend).map_err(|error| raised(py, error))?;
        Ok((params.clone(), mem_type_codes(backend)))
    }

    fn register(&self, py: Python, rows: Rows, handles: Vec<usize>) -> PyResult<()> {
        let (list, backends) = (rows.to_register(py)?, backends(handles)?);
        // SAFETY: as with NIXL, the Python program keeps registered memory valid.
        detached(py, || unsafe { self.0.register(&list, &backends) })
    }

    fn deregister(&self, py: Python, rows: Rows, handles: Vec<usize>) -> PyResult<()> {
        let (list, backends) = (rows.to_register(py)?, backends(handles)?);
        detached(py, || self.0.deregister(&list, &backends))
    }

    fn query(&self, py: Python, rows: Rows, handle: usize) -> PyResult<Vec<Option<Params>>> {
        let (list, backend) = (rows.to_register(py)?, backend(handle)?);
        detached(py, || self.0.query(&list, &[backend]))
    }

    fn prepare(
        &self,
        py: Python,
        name: &str,
        mem_type: u32,
        rows: &[u8],
        is_strided: bool,
        handles: Vec<usize>,
    ) -> PyResult<PreparedList> {
        let (mem_type, backends) = (convert::mem_type(py, mem_type)?, backends(handles)?);
        let blocks = convert::blocks(rows, if is_strided { 5 } else { 3 });
        let list = detached(py, || self.0.prepare(name, mem_type, blocks, &backends))?;
        Ok(PreparedList(Unlocked::new(list)))
    }

    fn make_request(
        &self,
        py: Python,
        local: (PyRef<PreparedList>, Indices),
        remote: (PyRef<PreparedList>, Indices),
        options: RequestOptions,
    ) -> PyResult<Request> {
        let ((local, here), (remote, there)) = (local, remote);
        let ((op, options), local, remote) = (options.split()?, &*local.0, &*remote.0);
        let make =
            || self.0.make_request(op, (local, &here.widen()), (remote, &there.widen()), options);
        Ok(Request(Unlocked::new(detached(py, make)?)))
    }

    fn create_request(
        &self,
        py: Python,
        local: Rows,
        remote: Rows,
        peer: &str,
        options: RequestOptions,
    ) -> PyResult<Request> {
        let (local, remote, (op, options)) =
            (local.to_transfer(py)?, remote.to_transfer(py)?, options.split()?);
        let request = detached(py, || self.0.create_request(op, &local, &remote, peer, options))?;
        Ok(Request(Unlocked::new(request)))
    }

    fn view(&self, py: Python, rows: Rows, is_remote: bool, handles: Vec<usize>) -> PyResult<View> {
        let view = if is_remote {
            let (list, backends) = (rows.to_view(py)?, backends(handles)?);
            detached(py, || self.0.remote_view(&list, &backends))?
        } else {
            let (list, backends) = (rows.to_transfer(py)?, backends(handles)?);
            detached(py, || self.0.local_view(&list, &backends))?
        };
        Ok(View { handle: view.handle(), _view: Unlocked::new(view) })
    }

    fn metadata(&self, py: Python) -> PyResult<Vec<u8>> {
        detached(py, || self.0.metadata())
    }

    fn partial_metadata(
        &self,
        py: Python,
        rows: Rows,
        with_connection: bool,
        handles: Vec<usize>,
    ) -> PyResult<Vec<u8>> {
        let (list, backends) = (rows.to_register(py)?, backends(handles)?);
        detached(py, || self.0.partial_metadata(&list, with_connection, &backends))
    }

    fn load_metadata(&self, py: Python, blob: &[u8]) -> PyResult<String> {
        detached(py, || self.0.load_metadata(blob))
    }

    fn forget_peer(&self, py: Python, name: &str) -> PyResult<()> {
        detached(py, || self.0.forget_peer(name))
    }

    fn knows(&self, py: Python, name: &str, rows: Rows) -> PyResult<bool> {
        let blocks = rows.to_transfer(py)?;
        Ok(py.detach(|| self.0.knows(name, &blocks)))
    }

    fn connect(&self, py: Python, name: &str, handles: Vec<usize>) -> PyResult<()> {
        let backends = backends(handles)?;
        detached(py, || self.0.connect(name, &backends))
    }

    fn send_metadata(&self, py: Python, to: (String, u16, String)) -> PyResult<()> {
        detached(py, || self.0.send_metadata(route(to)))
    }

    fn send_partial_metadata(
        &self,
        py: Python,
        rows: Rows,
        with_connection: bool,
        handles: Vec<usize>,
        to: (String, u16, String),
    ) -> PyResult<()> {
        let (list, backends) = (rows.to_register(py)?, backends(handles)?);
        detached(py, || self.0.send_partial_metadata(&list, with_connection, &backends, route(to)))
    }

    fn fetch_metadata(
        &self,
        py: Python,
        name: &str,
        source: (String, u16, String),
    ) -> PyResult<()> {
        detached(py, || self.0.fetch_metadata(name, route(source)))
    }

    fn withdraw_metadata(&self, py: Python, at: (String, u16, String)) -> PyResult<()> {
        detached(py, || self.0.withdraw_metadata(route(at)))
    }

    fn notify(&self, py: Python, name: &str, message: &[u8], handles: Vec<usize>) -> PyResult<()> {
        let backends = backends(handles)?;
        detached(py, || self.0.notify(name, message, &backends))
    }

    fn notifications(&self, py: Python, handles: Vec<usize>) -> PyResult<Vec<(String, Vec<u8>)>> {
        let backends = backends(handles)?;
        let arrived = detached(py, || self.0.notifications(&backends))?;
        Ok(arrived.into_iter().map(|it| (it.sender().to_owned(), it.into_message())).collect())
    }

    fn flush(&self, py: Python) {
        py.detach(|| self.0.flush());
    }
}
