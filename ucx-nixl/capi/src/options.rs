//! The optional arguments that many calls take.

use ucx_nixl::{Backend, DEFAULT_PORT, Options, Route};

use crate::boundary::{Array, Out, Text, export};

#[derive(Default)]
pub struct OptArgs {
    backends: Vec<Backend>,
    message: Vec<u8>,
    has_notification: bool,
    /// NIXL's UCX backend reads only `worker_id` from it, and there is one worker here.
    custom: Vec<u8>,
    skip_merge: bool,
    host: String,
    port: Option<u16>,
}

impl OptArgs {
    pub fn notification(&self) -> Option<&[u8]> {
        self.has_notification.then_some(&self.message)
    }
}

pub fn backends(args: Option<&OptArgs>) -> &[Backend] {
    args.map_or(&[], |args| &args.backends)
}

pub fn for_request(args: Option<&OptArgs>) -> Options {
    args.map_or_else(Options::default, |args| Options {
        backends: args.backends.clone(),
        notification: args.notification().map(<[u8]>::to_vec),
        skip_merge: args.skip_merge,
    })
}

pub fn route(args: Option<&OptArgs>) -> Route {
    Route {
        host: args.map(|args| args.host.clone()).unwrap_or_default(),
        port: args.and_then(|args| args.port).unwrap_or(DEFAULT_PORT),
        label: String::new(),
    }
}

export! {
    fn create_opt_args(args: Out<'_, *mut OptArgs>) {
        args.hand_over(OptArgs::default());
    }

    fn destroy_opt_args(_args: Box<OptArgs>) {}

    fn opt_args_add_backend(args: &mut OptArgs, backend: &Backend) {
        args.backends.push(*backend);
    }

    fn opt_args_set_notif_msg(args: &mut OptArgs, data: Array<u8>, len: usize) {
        // SAFETY: that is its length.
        args.message = unsafe { data.with_len(len) }?.into();
    }

    fn opt_args_get_notif_msg(args: &OptArgs, data: Out<'_, *mut u8>, len: Out<'_, usize>) {
        data.copy(&args.message)?;
        len.set(args.message.len());
    }

    fn opt_args_set_custom_param(args: &mut OptArgs, data: Array<u8>, len: usize) {
        // SAFETY: that is its length.
        args.custom = unsafe { data.with_len(len) }?.into();
    }

    fn opt_args_get_custom_param(args: &OptArgs, data: Out<'_, *mut u8>, len: Out<'_, usize>) {
        data.copy(&args.custom)?;
        len.set(args.custom.len());
    }

    fn opt_args_set_has_notif(args: &mut OptArgs, value: bool) {
        args.has_notification = value;
    }

    fn opt_args_get_has_notif(args: &OptArgs, value: Out<'_, bool>) {
        value.set(args.has_notification);
    }

    fn opt_args_set_skip_desc_merge(args: &mut OptArgs, value: bool) {
        args.skip_merge = value;
    }

    fn opt_args_get_skip_desc_merge(args: &OptArgs, value: Out<'_, bool>) {
        value.set(args.skip_merge);
    }

    fn opt_args_set_ip_addr(args: &mut OptArgs, host: Text<'_>) {
        args.host = host.into_owned();
    }

    fn opt_args_set_port(args: &mut OptArgs, port: u16) {
        args.port = Some(port);
    }
}
