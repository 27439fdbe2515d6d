//! Descriptors, indices and handles of backends, in the forms that the Python side passes.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyList, PyTuple};
use ucx_nixl::{
    Backend, List, MemType, NULL_AGENT, RegDescriptor, RemoteDescriptor, StridedDescriptor,
    XferDescriptor,
};

use crate::errors::raised;

/// A list: its memory type, its rows of three 64-bit numbers, and each row's metadata or agent's name.
#[derive(FromPyObject)]
pub struct Rows(u32, PyBackedBytes, Vec<PyBackedBytes>);

impl Rows {
    fn list<D>(&self, py: Python, descs: impl Iterator<Item = D>) -> PyResult<List<D>> {
        Ok(List { mem_type: mem_type(py, self.0)?, descs: descs.collect() })
    }

    fn ranges(&self) -> impl Iterator<Item = XferDescriptor> {
        blocks(&self.1, 3).map(|StridedDescriptor { addr, len, dev_id, .. }| XferDescriptor {
            addr,
            len,
            dev_id,
        })
    }

    pub fn to_transfer(&self, py: Python) -> PyResult<List<XferDescriptor>> {
        self.list(py, self.ranges())
    }

    pub fn to_register(&self, py: Python) -> PyResult<List<RegDescriptor>> {
        let rows = self.ranges().zip(&self.2);
        self.list(
            py,
            rows.map(|(range, metadata)| RegDescriptor {
                metadata: metadata.to_vec(),
                ..range.into()
            }),
        )
    }

    pub fn to_view(&self, py: Python) -> PyResult<List<Option<RemoteDescriptor>>> {
        let desc = |(range, name): (_, &PyBackedBytes)| {
            let agent = String::from_utf8_lossy(name).into_owned();
            (agent != NULL_AGENT).then_some(RemoteDescriptor { range, agent })
        };
        self.list(py, self.ranges().zip(&self.2).map(desc))
    }
}

/// Reads rows of `width` numbers: three for a block, or five with a stride and a count.
pub fn blocks(
    bytes: &[u8],
    width: usize,
) -> impl ExactSizeIterator<Item = StridedDescriptor> + Clone {
    bytes.as_chunks::<8>().0.chunks_exact(width).map(|row| {
        let number = |column: usize| u64::from_ne_bytes(row[column]) as usize;
        let (stride, count) = if row.len() == 5 { (number(3), number(4)) } else { (number(1), 1) };
        StridedDescriptor {
            addr: number(0),
            len: number(1),
            dev_id: number(2) as u64,
            stride,
            count,
        }
    })
}

fn row_bytes(XferDescriptor { addr, len, dev_id }: XferDescriptor) -> [[u8; 8]; 3] {
    [addr as u64, len as u64, dev_id].map(u64::to_ne_bytes)
}

/// The rows of a list of tuples that have `width` items each.
#[pyfunction]
pub fn pack(descs: &Bound<PyList>, width: usize) -> PyResult<Vec<u8>> {
    let mut rows = Vec::with_capacity(24 * descs.len());
    for desc in descs {
        let desc = desc
            .cast::<PyTuple>()
            .map_err(|_| PyTypeError::new_err("each descriptor must be a tuple"))?;
        if desc.len() != width {
            return Err(PyValueError::new_err(format!("each descriptor must have {width} items")));
        }
        for column in 0..3 {
            rows.extend(desc.get_borrowed_item(column)?.extract::<u64>()?.to_ne_bytes());
        }
    }
    Ok(rows)
}

#[pyfunction]
pub fn serialize(py: Python, rows: Rows, has_metadata: bool) -> PyResult<Vec<u8>> {
    Ok(if has_metadata {
        rows.to_register(py)?.serialize()
    } else {
        rows.to_transfer(py)?.serialize()
    })
}

#[pyfunction]
pub fn deserialize(
    py: Python,
    bytes: &[u8],
    has_metadata: bool,
) -> PyResult<(u32, Vec<u8>, Vec<Vec<u8>>)> {
    let read = || -> ucx_nixl::Result<_> {
        if has_metadata {
            let list = List::<RegDescriptor>::deserialize(bytes)?;
            let (ranges, metadata) =
                list.descs.into_iter().map(|it| (it.range(), it.metadata)).unzip();
            return Ok((List { mem_type: list.mem_type, descs: ranges }, metadata));
        }
        Ok((List::<XferDescriptor>::deserialize(bytes)?, Vec::new()))
    };
    let (list, metadata) = read().map_err(|error| raised(py, error))?;
    Ok((
        list.mem_type as u32,
        list.descs.into_iter().flat_map(row_bytes).flatten().collect(),
        metadata,
    ))
}

/// A numpy array's bytes as 64-bit numbers, or any other sequence.
#[derive(FromPyObject)]
pub enum Indices {
    Packed(PyBackedBytes),
    Listed(Vec<isize>),
}

impl Indices {
    /// A negative index becomes one that is past every list.
    pub fn widen(&self) -> Vec<usize> {
        match self {
            Indices::Packed(bytes) => {
                bytes.as_chunks().0.iter().map(|&it| usize::from_ne_bytes(it)).collect()
            }
            Indices::Listed(indices) => indices.iter().map(|&index| index as usize).collect(),
        }
    }
}

pub fn mem_type(py: Python, code: u32) -> PyResult<MemType> {
    MemType::from_code(code).map_err(|error| raised(py, error))
}

/// A backend's handle is its place in [`Backend::ALL`], counted from 1 so that Python takes every
/// handle as true.
pub fn handle_of(backend: Backend) -> usize {
    backend as usize + 1
}

pub fn backend(handle: usize) -> PyResult<Backend> {
    let found = Backend::ALL.into_iter().find(|&backend| handle_of(backend) == handle);
    found.ok_or_else(|| {
        PyValueError::new_err(format!("{handle} is not a handle from createBackend"))
    })
}

pub fn backends(handles: Vec<usize>) -> PyResult<Vec<Backend>> {
    handles.into_iter().map(backend).collect()
}
