//! The plug-ins that exist here, and their parameters.

use std::collections::BTreeMap;

use crate::error::{Result, Status};
use crate::list::MemType;

/// A backend's parameters, by name.
pub type Params = BTreeMap<String, String>;

/// A plug-in, and also the handle of an agent's backend, of which it has at most one for each plug-in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Memory, between agents.
    Ucx,
    /// Local files.
    Posix,
}

impl Backend {
    /// Every plug-in.
    pub const ALL: [Backend; 2] = [Backend::Ucx, Backend::Posix];

    /// The plug-in of that name.
    pub fn named(name: &str) -> Result<Backend> {
        Backend::ALL.into_iter().find(|backend| backend.name() == name).ok_or_else(|| {
            let message = format!("ucx-nixl has no plug-in {name:?}, only UCX and POSIX");
            Status::NotFound.because(message)
        })
    }

    /// Its name in NIXL.
    pub fn name(self) -> &'static str {
        match self {
            Backend::Ucx => "UCX",
            Backend::Posix => "POSIX",
        }
    }

    /// The memory that it can register.
    pub fn mem_types(self) -> [MemType; 2] {
        match self {
            Backend::Ucx => [MemType::Dram, MemType::Vram],
            Backend::Posix => [MemType::Dram, MemType::File],
        }
    }

    /// The parameters that NIXL lists for it, with their defaults.
    pub fn default_params(self) -> Params {
        let pairs: &[(&str, &str)] = match self {
            Backend::Ucx => {
                &[("num_workers", "1"), ("ucx_devices", ""), ("ucx_error_handling_mode", "peer")]
            }
            Backend::Posix => &[
                ("ios_pool_size", "65536"),
                ("kernel_queue_size", "256"),
                ("use_aio", "false"),
                ("use_posix_aio", "false"),
                ("use_uring", "false"),
            ],
        };
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    /// Logs a parameter that has no effect here, unless it has its default.
    pub(crate) fn warn_if_ignored(self, name: &str, value: &str) {
        if self.default_params().get(name).is_none_or(|default| default != value) {
            tracing::warn!(
                "the {} parameter {name}={value} has no effect in ucx-nixl",
                self.name()
            );
        }
    }
}
