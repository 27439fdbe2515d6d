//! From the parameters of NIXL's UCX backend to an agent's settings.

use std::path::Path;

use ucx_agent::AgentConfig;
use ucx_agent::ucx::{Context, ContextBuilder, ErrorMode, raw};

use crate::backend::{Backend, Params};
use crate::error::{Result, Status};

pub(super) fn agent_config(params: &Params) -> Result<AgentConfig> {
    let (mut config, mut context) = (AgentConfig::default(), Context::builder());
    for (name, value) in params {
        let refuse = |wanted| {
            let message = format!("the UCX parameter {name} must be {wanted}, not {value:?}");
            Status::Backend.because(message)
        };
        match (name.as_str(), value.trim()) {
            (_, "") | ("num_threads", "0") => {}
            ("num_threads", count) => {
                config = config.copy_threads(count.parse().map_err(|_| refuse("a number"))?);
            }
            ("ucx_devices" | "device_list", names) => {
                context = context.net_devices(&with_ports(names));
            }
            ("ucx_error_handling_mode", "peer") => context = context.error_mode(ErrorMode::Peer),
            ("ucx_error_handling_mode", "none") => context = context.error_mode(ErrorMode::None),
            ("ucx_error_handling_mode", _) => return Err(refuse("peer or none")),
            ("engine_config", settings) => context = with_settings(context, settings),
            (name, value) => Backend::Ucx.warn_if_ignored(name, value),
        }
    }
    Ok(config.context(context))
}

/// NIXL's users name an RDMA card without the port that UCX wants.
fn with_ports(names: &str) -> String {
    let names = names.split([',', ' ']).filter(|name| !name.is_empty());
    let is_card = |name| Path::new("/sys/class/infiniband").join(name).exists();
    Vec::from_iter(names.map(|name| if is_card(name) { format!("{name}:1") } else { name.into() }))
        .join(",")
}

/// Applies `NAME=value,NAME=value`. As in NIXL, UCX's own variables win.
fn with_settings(mut context: ContextBuilder, text: &str) -> ContextBuilder {
    let mut settings = Vec::<(&str, String)>::new();
    for piece in text.split(',').map(str::trim).filter(|piece| !piece.is_empty()) {
        match (piece.split_once('='), settings.last_mut()) {
            (Some((name, value)), _) => {
                settings.push((name.trim().trim_start_matches("UCX_"), value.trim().into()));
            }
            // A value can be a list, as in `TLS=rc,cuda_copy`.
            (None, Some((_, value))) => *value = format!("{value},{piece}"),
            (None, None) => tracing::warn!("engine_config: {piece:?} is not NAME=value"),
        }
    }
    for (name, value) in settings {
        if !raw::has_setting(name) {
            tracing::warn!("engine_config: this UCX has no setting {name}");
        } else if std::env::var_os(format!("UCX_{name}")).is_none() {
            context = context.set(name, &value);
        }
    }
    context
}
