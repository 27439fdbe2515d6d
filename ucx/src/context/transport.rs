//! Transports and their devices: those of the host, and those that the settings name.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::{fmt, ptr, slice};

use ucx_sys as sys;

use super::settings::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::process::components::{Components, name_in};
use crate::process::{log, printed};
use crate::workarounds::interpose::{Role, making};

/// A transport on a device, such as `tcp` on `eth0`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Transport {
    name: String,
    device: String,
}

impl Transport {
    /// Every transport and device that the loaded UCX finds on this host, whatever the settings.
    pub fn available() -> Result<Vec<Transport>> {
        let found = crate::workarounds::initialize().and_then(|()| on_this_host());
        log::deliver();
        found
    }

    /// The transport's name, such as `tcp`, `posix` or `rc_mlx5`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The device's name, such as `lo`, `memory` or `mlx5_0:1`.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Whether this is one of the shared-memory transports, which `UCX_TLS` calls `shm`.
    pub fn is_shared_memory(&self) -> bool {
        ["posix", "sysv", "xpmem", "cma", "knem"].contains(&self.name())
    }

    /// Whether `name` is this transport's, or one that `UCX_TLS` has for a group that it is in.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        let family = self.name.split('_').next().unwrap_or_default();
        match name {
            "shm" | "sm" | "mm" => self.is_shared_memory(),
            "ib" => self.is_rdma(),
            _ => match name.split_once('_') {
                Some((start, "v")) => self.name == format!("{start}_verbs"),
                Some((start, "x")) => self.name == format!("{start}_mlx5"),
                _ => name == self.name || name == family,
            },
        }
    }

    /// Whether this is a transport of an InfiniBand, RoCE or EFA card.
    pub fn is_rdma(&self) -> bool {
        ["rc_", "ud_", "dc_", "gga_", "srd"].iter().any(|start| self.name.starts_with(start))
    }

    /// The name of the component that has it.
    pub(crate) fn component_name(&self) -> &str {
        match self.name() {
            "rocm_copy" => "rocm_cpy",
            "gga_mlx5" => "gga",
            _ if self.is_rdma() => "ib",
            name => name,
        }
    }

    /// Whether it reaches other hosts.
    pub(crate) fn is_network(&self) -> bool {
        const WITHIN_A_HOST: [&str; 6] = ["self", "cuda", "rocm", "ze_", "gdr_", "gaudi"];
        !self.is_shared_memory() && !WITHIN_A_HOST.iter().any(|start| self.name.starts_with(start))
    }

    /// Reads UCX's `name/device`.
    pub(crate) fn parse(text: &str) -> Option<Transport> {
        let (name, device) = text.split_once('/')?;
        Some(Transport { name: name.to_owned(), device: device.to_owned() })
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.device)
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// # Safety
///
/// `context` must be alive.
pub(super) unsafe fn of_context(context: sys::ucp_context_h) -> Vec<Transport> {
    // SAFETY: the caller keeps the context alive, and the stream is valid.
    let text = printed(|stream| unsafe { sys::ucp_context_print_info(context, stream) });
    let resources = text.lines().filter(|line| line.contains(" resource "));
    resources.filter_map(|line| Transport::parse(line.split_whitespace().last()?)).collect()
}

/// The names of this host's memory domains.
pub(super) fn domain_names() -> Vec<String> {
    let Ok(components) = Components::query() else { return Vec::new() };
    // SAFETY: the component is UCX's own.
    let domains = components.handles().iter().flat_map(|&it| unsafe { memory_domains(it) });
    domains.map(|domain| name_in(&domain.md_name)).collect()
}

/// Whether this host has a card that the loaded UCX can use.
pub(super) fn host_has_rdma() -> bool {
    let component = Components::query().ok().and_then(|all| all.find("ib"));
    // SAFETY: the component is UCX's own.
    component.is_some_and(|it| !unsafe { memory_domains(it) }.is_empty())
}

fn on_this_host() -> Result<Vec<Transport>> {
    let mut found = Vec::new();
    for &component in Components::query()?.handles() {
        // SAFETY: the component and the name are UCX's own, and each domain is closed once.
        unsafe {
            for domain in memory_domains(component) {
                if let Ok(domain) = open_domain(component, domain.md_name.as_ptr(), &[]) {
                    found.extend(of_domain(domain));
                    sys::uct_md_close(domain);
                }
            }
        }
    }
    Ok(found)
}

/// # Safety
///
/// `component` must come from `uct_query_components`.
pub(crate) unsafe fn memory_domains(
    component: sys::uct_component_h,
) -> Vec<sys::uct_md_resource_desc_t> {
    let mut attributes = sys::uct_component_attr_t {
        field_mask: sys::UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT.into(),
        ..Default::default()
    };
    // SAFETY: the second query writes as many entries as the first one counted.
    unsafe {
        if sys::uct_component_query(component, &mut attributes) != sys::UCS_OK {
            return Vec::new();
        }
        let mut domains = vec![Default::default(); attributes.md_resource_count as usize];
        attributes.field_mask = sys::UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES.into();
        attributes.md_resources = domains.as_mut_ptr();
        if sys::uct_component_query(component, &mut attributes) == sys::UCS_OK {
            domains
        } else {
            Vec::new()
        }
    }
}

/// Opens a memory domain with the environment's settings, and `changes` on top of them.
///
/// # Safety
///
/// `domain` must be the name of one of `component`'s memory domains.
pub(crate) unsafe fn open_domain(
    component: sys::uct_component_h,
    domain: *const c_char,
    changes: &[(&CStr, &CStr)],
) -> Result<sys::uct_md_h> {
    let (mut config, mut handle) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the caller's promise. The settings are used only between their making and release.
    unsafe {
        let action = format!("opening the memory domain {:?}", CStr::from_ptr(domain));
        log::explained(&action, || {
            sys::uct_md_config_read(component, ptr::null(), ptr::null(), &mut config)
        })?;
        let change = |(name, value): &(&CStr, &CStr)| {
            // Newer releases want the name with its table's prefix, and older ones without.
            let prefix =
                name.to_bytes().iter().position(|&byte| byte == b'_').map_or(0, |at| at + 1);
            let modify =
                |name: &CStr| sys::uct_config_modify(config.cast(), name.as_ptr(), value.as_ptr());
            log::explained(&action, || match modify(name) {
                sys::UCS_ERR_NO_ELEM => modify(&name[prefix..]),
                status => status,
            })
        };
        let opened = changes.iter().try_for_each(change).and_then(|()| {
            let open = || sys::uct_md_open(component, domain, config, &mut handle);
            log::explained(&action, || making(Role::Lane, open))
        });
        sys::uct_config_release(config.cast());
        opened.map(|()| handle)
    }
}

/// # Safety
///
/// `domain` must be open.
pub(crate) unsafe fn of_domain(domain: sys::uct_md_h) -> Vec<Transport> {
    let (mut list, mut count) = (ptr::null_mut(), 0);
    // SAFETY: the caller's promise. On success the list has `count` entries, and is ours to release.
    unsafe {
        if sys::uct_md_query_tl_resources(domain, &mut list, &mut count) != sys::UCS_OK
            || list.is_null()
        {
            return Vec::new();
        }
        let resources = slice::from_raw_parts(list, count as usize).iter();
        let found = resources
            .map(|r| Transport { name: name_in(&r.tl_name), device: name_in(&r.dev_name) });
        let found = found.collect();
        sys::uct_release_tl_resource_list(list);
        found
    }
}

fn unavailable(setting: &str, value: &str, what: &str, choices: BTreeSet<&str>) -> Error {
    let choices = Vec::from_iter(choices).join(", ");
    Error::new(
        ErrorKind::Config,
        format!("UCX_{setting}={value} names {what}; choose from: {choices}"),
    )
}

fn no_such_transport(value: &str, what: &str) -> Result<()> {
    let host = on_this_host()?;
    Err(unavailable("TLS", value, what, host.iter().map(Transport::name).chain(["shm"]).collect()))
}

/// UCX only warns of the names that a host lacks, since one cluster's setting often lists many, and
/// goes on with whatever is left. With no device left it would start too, and reach no other host.
pub(super) fn check_devices(settings: &Settings, warnings: &[String]) -> Result<()> {
    let value = settings.chosen("NET_DEVICES").unwrap_or_default();
    let names = || value.split_terminator(',');
    // The warning goes on to list the devices that are there.
    let mut missing = warnings.iter().filter_map(|warning| {
        Some(warning.strip_prefix("network device")?.split_once("not available")?.0)
    });
    if missing.any(|list| names().all(|name| list.contains(&format!("'{name}'")))) {
        let host = on_this_host()?;
        let choices: BTreeSet<_> =
            host.iter().filter(|it| it.is_network()).map(Transport::device).collect();
        // Old releases also warn of a device that only the other settings rule out.
        if !names().any(|name| choices.contains(name)) {
            return Err(unavailable("NET_DEVICES", &value, "no device of this host", choices));
        }
    }
    Ok(())
}

/// Blames the settings, if they are why UCX found nothing to use.
pub(super) fn explain_failure(settings: &Settings, warnings: &[String], error: Error) -> Error {
    if error.status() != Some(sys::UCS_ERR_NO_DEVICE.into()) {
        return error;
    }
    let blame = check_devices(settings, warnings).and_then(|()| match settings.chosen("TLS") {
        _ if settings.chosen("TCP_AF_PRIO").is_some_and(|order| order == "inet6") => {
            let (version, cure) = (crate::Version::loaded(), "use IPv4, or UCX 1.22");
            let message =
                format!("UCX {version} can use none of the allowed devices with IPv6: {cure}");
            Err(Error::new(ErrorKind::Config, message))
        }
        Some(value) => {
            no_such_transport(&value, "no transport that works with the allowed devices")
        }
        None => Ok(()),
    });
    blame.err().unwrap_or(error)
}
