//! The workarounds that only change a default of UCX's. The register has their reasons.

use super::register::*;

/// What decides which of them a context needs.
pub(crate) struct Situation<'a> {
    pub(crate) detects_failures: bool,
    pub(crate) has_stock_peers: bool,
    pub(crate) has_atomics: bool,
    pub(crate) has_rma: bool,
    /// Whether the user has chosen when rendezvous is used, which can rule it out.
    pub(crate) has_rendezvous_setting: bool,
    /// Whether the host has an RDMA card, and whether `ulimit -l` limits what that may pin.
    pub(crate) has_rdma: bool,
    pub(crate) has_pinning_limit: bool,
    /// The names of the host's memory domains.
    pub(crate) domains: &'a [String],
}

/// The settings, with their values.
pub(crate) fn defaults(now: &Situation) -> Vec<(&'static str, String)> {
    // On any other, such as an RDMA card or a GPU, registering memory takes real work.
    const FREE_TO_REGISTER: [&str; 5] = ["self", "tcp", "posix", "sysv", "cma"];
    let is_cache_useless = now.domains.iter().all(|name| FREE_TO_REGISTER.contains(&&**name));
    let has_xpmem = now.domains.iter().any(|name| name == "xpmem");
    // With failure detection, the greeting that opens a connection waits for the handshake.
    let can_overtake = now.has_rdma && !now.detects_failures && (now.has_rma || now.has_atomics);
    let all = [
        (&KEEPALIVE_CURSOR, true, ("KEEPALIVE_NUM_EPS", "inf")),
        (&MISCOMPILED_ATOMICS, now.has_atomics, ("ATOMIC_MODE", "device")),
        (&DIRECT_ENDPOINT_IDS, true, ("PROTO_INDIRECT_ID", "on")),
        (&SHM_ON_THE_HEAP, !has_xpmem, ("MM_ALLOC", "md")),
        (&REGISTRATION_CACHE, is_cache_useless, ("RCACHE_ENABLE", "n")),
        // With failure detection UCX emulates these puts anyway.
        (&TCP_PUT, !now.detects_failures && !now.has_stock_peers, ("TCP_PUT_ENABLE", "n")),
        (&SLOW_RDMA_KEEPALIVE, now.detects_failures && now.has_rdma, ("UD_TIMEOUT", "5s")),
        (&OVERTAKEN_HANDSHAKE, can_overtake, ("RESOLVE_REMOTE_EP_ID", "on")),
        (&RESOLVED_IDS, !can_overtake, ("RESOLVE_REMOTE_EP_ID", "off")),
        (&BLOCKING_CONNECT, true, ("TCP_CONN_NB", "y")),
    ];
    let needed = all.into_iter().filter(|(workaround, applies, _)| *applies && workaround.is_on());
    let mut settings = Vec::from_iter(needed.map(|(_, _, (name, value))| (name, value.to_owned())));
    settings.extend(barred_protocols(now).map(|list| ("PROTOS", format!("^{list}"))));
    settings
}

fn barred_protocols(now: &Situation) -> Option<String> {
    let all = [
        (&TAG_FRAGMENTS, now.detects_failures && !now.has_rendezvous_setting, "egr*/multi/*"),
        (&UNPINNED_MESSAGES, now.has_pinning_limit, "am/egr/*/zcopy*,rndv/am/zcopy,rndv/get/zcopy"),
    ];
    let needed = all.into_iter().filter(|(workaround, applies, _)| *applies && workaround.is_on());
    Some(Vec::from_iter(needed.map(|(_, _, names)| names)).join(",")).filter(|it| !it.is_empty())
}
