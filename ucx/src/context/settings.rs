//! UCX's configuration object, with the checks that some releases leave out.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::{env, ptr};

use ucx_sys as sys;

use super::given;
use crate::error::{Error, ErrorKind, Result};
use crate::process::library::older_than;
use crate::process::{log, printed};
use crate::workarounds::interpose::pinning;

pub(super) struct Settings {
    config: *mut sys::ucp_config_t,
    applied: Vec<(String, String)>,
    /// Whether the caller gave a value that UCX parses only when a worker opens the transport.
    has_transport_values: bool,
}

impl Settings {
    /// UCX's defaults, overridden by the environment.
    pub(super) fn read() -> Result<Settings> {
        let mut config = ptr::null_mut();
        // SAFETY: null asks for the default prefix and no file.
        log::explained("reading the UCX_* environment variables", || unsafe {
            sys::ucp_config_read(ptr::null(), ptr::null(), &mut config)
        })
        .map_err(as_config_error)?;
        Ok(Settings { config, applied: Vec::new(), has_transport_values: false })
    }

    pub(super) fn as_ptr(&self) -> *const sys::ucp_config_t {
        self.config
    }

    /// Applies one of the caller's settings.
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if self.of_ucp(name).is_none() {
            check_name(name)?;
            self.has_transport_values = true;
        }
        self.apply(name, value)
    }

    /// Applies one of this crate's defaults, unless the setting has been given a value.
    pub(super) fn set_default(&mut self, name: &str, value: &str) -> Result<()> {
        if self.chosen(name).is_some() { Ok(()) } else { self.apply(name, value) }
    }

    /// The value that a setting was given here, in the environment or in a file, under any of its names.
    pub(super) fn chosen(&self, name: &str) -> Option<String> {
        let other_names: &[&str] = match name {
            "MM_ERROR_HANDLING" => &["SYSV_ERROR_HANDLING", "POSIX_ERROR_HANDLING"],
            "CM_REUSEADDR" => &["TCP_CM_REUSEADDR", "RDMA_CM_REUSEADDR"],
            "UD_TIMEOUT" => &["UD_VERBS_TIMEOUT", "UD_MLX5_TIMEOUT"],
            _ => &[],
        };
        let mut names = other_names.iter().copied().chain([name]);
        let bare = name.strip_prefix("TCP_");
        let applied = self
            .applied
            .iter()
            .rev()
            .find(|(set, _)| names.clone().chain(bare).any(|name| name == set));
        applied.map(|(_, value)| value.clone()).or_else(|| names.find_map(given::value_of))
    }

    /// Whether a yes-or-no setting is on. Those of transports are taken to be off by default.
    pub(super) fn is_on(&self, name: &str) -> bool {
        let value = self.of_ucp(name).or_else(|| self.chosen(name)).unwrap_or_default();
        ["y", "yes", "on", "1"].iter().any(|yes| value.eq_ignore_ascii_case(yes))
    }

    /// Whether a setting that is on by default, or left to UCX, has been turned off.
    pub(super) fn is_off(&self, name: &str) -> bool {
        let value = self.chosen(name).unwrap_or_default();
        ["n", "no", "off", "0"].iter().any(|no| value.eq_ignore_ascii_case(no))
    }

    /// One of UCP's sizes.
    pub(super) fn size(&self, name: &str) -> Option<usize> {
        given::as_size(&self.of_ucp(name)?)
    }

    /// The value in effect, if `name` is a setting of UCP itself.
    fn of_ucp(&self, name: &str) -> Option<String> {
        self.all_of_ucp().remove(name)
    }

    /// UCP's own settings, and those of transports that were set here or in the environment.
    pub(super) fn in_effect(&self) -> HashMap<String, String> {
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix("UCX_")?.to_owned(), value.into_string().ok()?))
        });
        variables.chain(self.applied.iter().cloned()).chain(self.all_of_ucp()).collect()
    }

    fn all_of_ucp(&self) -> HashMap<String, String> {
        // SAFETY: the configuration and the stream are valid.
        let text = printed(|stream| unsafe {
            sys::ucp_config_print(
                self.config,
                stream,
                c"".as_ptr(),
                sys::UCS_CONFIG_PRINT_CONFIG | sys::UCS_CONFIG_PRINT_HIDDEN,
            )
        });
        let pairs = text.lines().filter_map(|line| line.strip_prefix("UCX_")?.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn apply(&mut self, name: &str, value: &str) -> Result<()> {
        let (Ok(c_name), Ok(c_value)) =
            (CString::new(name_for_loaded_ucx(name)), CString::new(value))
        else {
            return Err(Error::new(
                ErrorKind::Config,
                format!("the setting {name:?}={value:?} has a NUL byte in it"),
            ));
        };
        log::explained(
            format_args!("setting {name} to {value:?} (`ucx_info -f` shows the syntax)"),
            // SAFETY: the configuration is valid, and UCX copies both strings.
            || unsafe { sys::ucp_config_modify(self.config, c_name.as_ptr(), c_value.as_ptr()) },
        )
        .map_err(as_config_error)?;
        self.applied.push((name.to_owned(), value.to_owned()));
        Ok(())
    }

    /// Opens the transports once, since UCX only logs a bad value of theirs, and only then.
    ///
    /// # Safety
    ///
    /// `context` must be alive.
    pub(super) unsafe fn check_transport_values(
        &self,
        context: sys::ucp_context_h,
        transports: usize,
    ) -> Result<()> {
        if !self.has_transport_values {
            return Ok(());
        }
        crate::process::shortage::require_room_for_worker(transports)?;
        // SAFETY: the caller keeps the context alive, and the worker is destroyed at once.
        let try_worker = || unsafe {
            let mut worker = ptr::null_mut();
            if sys::ucp_worker_create(context, &sys::ucp_worker_params_t::default(), &mut worker)
                == sys::UCS_OK
            {
                sys::ucp_worker_destroy(worker);
            }
        };
        let (_, lines) = log::capture(|| pinning::opening_interfaces("", try_worker));
        match lines.iter().find(|line| line.starts_with("Invalid value")) {
            Some(line) => Err(Error::new(ErrorKind::Config, line.as_str())),
            None => Ok(()),
        }
    }
}

impl Drop for Settings {
    fn drop(&mut self) {
        // SAFETY: this value owns the configuration, of which a context keeps its own copy.
        unsafe { sys::ucp_config_release(self.config) };
    }
}

fn as_config_error(error: Error) -> Error {
    error.restate(ErrorKind::Config, error.to_string())
}

/// Before 1.17, UCX matches a transport's settings without the transport's prefix.
fn name_for_loaded_ucx(name: &str) -> String {
    if older_than(17) {
        if let Some(rest) = name.strip_prefix("POSIX_").or_else(|| name.strip_prefix("SYSV_")) {
            return format!("MM_{rest}");
        }
        if let Some(rest) = name.strip_prefix("TCP_") {
            return rest.to_owned();
        }
    }
    name.to_owned()
}

/// Older releases accept any name, so look it up among the settings of all modules.
pub(crate) fn check_name(name: &str) -> Result<()> {
    // Listing the components loads the modules, which registers their settings.
    drop(crate::process::components::Components::query()?);
    // SAFETY: the stream is valid.
    let text = printed(|stream| unsafe { sys::ucx_sys_print_settings(stream) });
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let known: HashSet<&str> = words.filter_map(|word| word.strip_prefix("UCX_")).collect();
    // This one name covers the connection managers of TCP and RDMA, though UCX lists only theirs.
    if !name.is_empty() && known.contains(name) || name == "CM_REUSEADDR" {
        return Ok(());
    }
    let cure = match name.strip_prefix("UCX_") {
        Some(bare) => format!("leave the prefix out, as in {bare:?}"),
        None => "`ucx_info -f` lists them".to_owned(),
    };
    Err(Error::new(
        ErrorKind::Config,
        format!("UCX {} has no setting {name:?}: {cure}", crate::Version::loaded()),
    ))
}
