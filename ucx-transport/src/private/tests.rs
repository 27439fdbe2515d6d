//! Compares the mirrored declarations with UCX's private headers, by compiling assertions.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;

/// The C types of the functions that the mirror calls, or gives to UCX with real arguments.
const SIGNATURES: &[(&str, &str)] = &[
    ("&ucs_calloc", "void* (*)(size_t, size_t, const char*)"),
    ("&ucs_class_call_cleanup_chain", "void (*)(ucs_class_t*, void*, int)"),
    (
        "&ucs_log_dispatch",
        "void (*)(const char*, unsigned, const char*, ucs_log_level_t, \
         ucs_log_component_config_t*, const char*, ...)",
    ),
    ("&uct_component_register", "void (*)(uct_component_t*)"),
    ("&uct_tl_register", "void (*)(uct_component_t*, uct_tl_t*)"),
    ("&uct_md_query_single_md_resource", "uct_component_query_md_resources_func_t"),
    ("&uct_base_iface_estimate_perf", "uct_iface_estimate_perf_func_t"),
    ("&uct_base_iface_progress_enable", "void (*)(uct_iface_h, unsigned)"),
    ("&uct_base_iface_progress_disable", "void (*)(uct_iface_h, unsigned)"),
    (
        "&uct_base_iface_t_init",
        "ucs_status_t (*)(uct_base_iface_t*, ucs_class_t*, int*, uct_iface_ops_t*, \
         uct_iface_internal_ops_t*, uct_md_h, uct_worker_h, const uct_iface_params_t*, \
         const uct_iface_config_t*)",
    ),
    (
        "uct_component_md_open_func_t",
        "ucs_status_t (*)(uct_component_t*, const char*, const uct_md_config_t*, uct_md_h*)",
    ),
    ("uct_md_query_func_t", "ucs_status_t (*)(uct_md_h, uct_md_attr_v2_t*)"),
    (
        "((uct_tl_t*)0)->query_devices",
        "ucs_status_t (*)(uct_md_h, uct_tl_device_resource_t**, unsigned*)",
    ),
    (
        "((uct_tl_t*)0)->iface_open",
        "ucs_status_t (*)(uct_md_h, uct_worker_h, const uct_iface_params_t*, \
         const uct_iface_config_t*, uct_iface_h*)",
    ),
    ("uct_iface_query_v2_func_t", "ucs_status_t (*)(uct_iface_h, uct_iface_attr_v2_t*)"),
    (
        "uct_iface_is_reachable_v2_func_t",
        "int (*)(uct_iface_h, const uct_iface_is_reachable_params_t*)",
    ),
    ("uct_ep_is_connected_func_t", "int (*)(uct_ep_h, const uct_ep_is_connected_params_t*)"),
];

const CONSTANTS: &[(&str, u64)] = &[
    ("offsetof(ucs_global_opts_t, log_component)", 0),
    ("sizeof(uct_md_config_t)", 1),
    ("UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR", FIELD_IFACE_ADDR),
    ("UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR", FIELD_IFACE_ADDR),
    ("UCT_IFACE_FLAG_AM_SHORT", UCT_IFACE_FLAG_AM_SHORT),
    ("UCT_IFACE_FLAG_AM_BCOPY", UCT_IFACE_FLAG_AM_BCOPY),
    ("UCT_IFACE_FLAG_AM_ZCOPY", UCT_IFACE_FLAG_AM_ZCOPY),
    ("UCT_IFACE_FLAG_PENDING", UCT_IFACE_FLAG_PENDING),
    ("UCT_IFACE_FLAG_PUT_SHORT", UCT_IFACE_FLAG_PUT_SHORT),
    ("UCT_IFACE_FLAG_PUT_BCOPY", UCT_IFACE_FLAG_PUT_BCOPY),
    ("UCT_IFACE_FLAG_PUT_ZCOPY", UCT_IFACE_FLAG_PUT_ZCOPY),
    ("UCT_IFACE_FLAG_GET_SHORT", UCT_IFACE_FLAG_GET_SHORT),
    ("UCT_IFACE_FLAG_GET_BCOPY", UCT_IFACE_FLAG_GET_BCOPY),
    ("UCT_IFACE_FLAG_GET_ZCOPY", UCT_IFACE_FLAG_GET_ZCOPY),
    ("UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE", UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE),
    ("UCT_IFACE_FLAG_EP_CHECK", UCT_IFACE_FLAG_EP_CHECK),
    ("UCT_IFACE_FLAG_CONNECT_TO_IFACE", UCT_IFACE_FLAG_CONNECT_TO_IFACE),
    ("UCT_IFACE_FLAG_CONNECT_TO_EP", UCT_IFACE_FLAG_CONNECT_TO_EP),
    ("UCT_IFACE_FLAG_CB_SYNC", UCT_IFACE_FLAG_CB_SYNC),
    ("UCT_IFACE_FLAG_EP_KEEPALIVE", UCT_IFACE_FLAG_EP_KEEPALIVE),
    ("UCT_IFACE_FLAG_INTER_NODE", UCT_IFACE_FLAG_INTER_NODE),
    ("UCT_IFACE_FLAG_EVENT_SEND_COMP", UCT_IFACE_FLAG_EVENT_SEND_COMP),
    ("UCT_IFACE_FLAG_EVENT_RECV", UCT_IFACE_FLAG_EVENT_RECV),
    ("UCT_IFACE_FLAG_EVENT_FD", UCT_IFACE_FLAG_EVENT_FD),
];

/// Compiles the assertions against the vendored source. An error holds the compiler's complaints.
fn compile_assertions(options: &[&str]) -> Result<(), String> {
    let values = expectations().into_iter().map(|(name, value)| format!("{name} == {value}ul"));
    let constants = CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}ul"));
    let types =
        SIGNATURES.iter().map(|(a, b)| format!("__builtin_types_compatible_p(typeof({a}), {b})"));
    let mut source =
        String::from("#include <uct/base/uct_md.h>\n#include <uct/base/uct_iface.h>\n");
    for claim in values.chain(constants).chain(types) {
        source += &format!("_Static_assert({claim}, \"{claim}\");\n");
    }

    let out = Path::new(INCLUDE_DIR.unwrap()).join("../..");
    let directories = ["ucx-build", "ucx-build/src", "ucx-1.22.0/src"].map(|dir| out.join(dir));
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-DHAVE_CONFIG_H", "-D_GNU_SOURCE", "-xc", "-"])
        .args(directories.map(|dir| format!("-I{}", dir.display())))
        .args(options)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
#[cfg_attr(not(ucx_vendored), ignore = "only the vendored UCX has its private headers")]
fn layouts_match_the_private_headers() {
    compile_assertions(&[]).unwrap_or_else(|complaints| panic!("{complaints}"));
}

#[test]
#[cfg_attr(not(ucx_vendored), ignore = "only the vendored UCX has its private headers")]
fn statistics_change_the_sizes_that_are_checked_at_run_time() {
    let complaints = compile_assertions(&["-DENABLE_STATS=1"]).unwrap_err();
    for class in ["uct_base_iface_t", "uct_base_ep_t"] {
        assert!(complaints.contains(&format!("sizeof({class}) ==")), "{complaints}");
    }
}

#[test]
fn other_builds_are_refused_with_the_cure() {
    let sizes = (size_of::<BaseIface>(), size_of::<BaseEndpoint>());
    check_build(SUPPORTED, SUPPORTED, sizes).unwrap();
    for (loaded, headers, sizes, words) in [
        ((1, 20), (1, 20), sizes, "UCX 1.20 is loaded: run on UCX 1.22"),
        ((1, 23), SUPPORTED, sizes, "UCX 1.23 is loaded"),
        (SUPPORTED, (1, 13), sizes, "built for UCX 1.13: set UCX_DIR"),
        (SUPPORTED, SUPPORTED, (sizes.0 + 8, sizes.1 + 8), "without --enable-stats"),
    ] {
        let error = check_build(loaded, headers, sizes).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::Unsupported);
        assert!(error.to_string().contains(words), "{error}");
    }
}
