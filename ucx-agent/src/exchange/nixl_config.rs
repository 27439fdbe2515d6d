//! Where etcd is. What neither the agent's settings nor the environment say may be in NIXL's
//! configuration file, and both kinds of agent must end up with the same keys.

use std::path::PathBuf;
use std::{env, fs};

use crate::config::AgentConfig;
use crate::error::{Error, ErrorKind, Result};

const ENDPOINTS: &str = "NIXL_ETCD_ENDPOINTS";
const NAMESPACE: &str = "NIXL_ETCD_NAMESPACE";

/// The endpoints and the namespace.
pub(crate) fn etcd_settings(config: &AgentConfig) -> Result<(String, String)> {
    let setting = |given: &Option<String>, name| match given {
        Some(value) => Ok(Some(value.clone())),
        None => from_file(name),
    };
    let Some(endpoints) = setting(&config.etcd_endpoints, ENDPOINTS)? else {
        let message = format!("no etcd is configured; set {ENDPOINTS} or call `AgentConfig::etcd`");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    };
    Ok((endpoints, setting(&config.etcd_namespace, NAMESPACE)?.unwrap_or("/nixl/agents/".into())))
}

/// NIXL reads one file: the named one, or else the first of the usual two that exists.
fn file() -> Option<PathBuf> {
    let named = env::var_os("NIXL_CONFIG_FILE").filter(|name| !name.is_empty());
    let usual = env::home_dir()
        .map(|home| home.join(".nixl.cfg"))
        .into_iter()
        .chain(["/etc/nixl.cfg".into()]);
    named.map(PathBuf::from).or_else(|| usual.into_iter().find(|path| path.exists()))
}

fn from_file(name: &str) -> Result<Option<String>> {
    let Some(path) = file() else { return Ok(None) };
    let unusable = |cause: String| {
        let message = format!(
            "NIXL's configuration file {path:?} must be TOML with {name} as a string: {cause}"
        );
        Error::new(ErrorKind::Config, message)
    };
    let text = fs::read_to_string(&path).map_err(|error| unusable(error.to_string()))?;
    match text.parse::<toml::Table>().map_err(|error| unusable(error.to_string()))?.remove(name) {
        Some(toml::Value::String(value)) => Ok(Some(value).filter(|value| !value.is_empty())),
        Some(other) => Err(unusable(format!("its type is {}", other.type_str()))),
        None => Ok(None),
    }
}
