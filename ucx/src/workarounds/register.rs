//! The list of workarounds. `docs/internals/faults.md` has a table that a test makes from it.

use std::sync::OnceLock;

use super::{Remedy, Workaround};

/// The last minor version of a range such as `13..=21`, if it has one.
macro_rules! last {
    () => {
        None
    };
    ($minor:literal) => {
        Some($minor)
    };
}

/// Each entry has a name, the remedy, the UCX 1.x releases, the function at fault, the fault and the cure.
macro_rules! register {
    ($($item:ident = $name:literal, $remedy:ident, from $first:literal $(to $last:literal)?,
       in $function:literal: $fault:literal => $cure:literal;)*) => {
        $(pub(crate) static $item: Workaround = Workaround {
            name: $name,
            remedy: Remedy::$remedy,
            first: $first,
            last: last!($($last)?),
            function: $function,
            fault: $fault,
            cure: $cure,
            state: OnceLock::new(),
        };)*

        pub(super) static ALL: &[&Workaround] = &[$(&$item),*];
    };
}

register! {
    KEEPALIVE_CURSOR = "keepalive_cursor", Setting, from 13, in "ucp_worker_do_keepalive_progress":
        "Stops a round of keepalives after 128 endpoints, and leaves a cursor that closing \
            the next one makes dangle"
        => "`KEEPALIVE_NUM_EPS=inf`";

    MISCOMPILED_ATOMICS = "miscompiled_atomics", Setting, from 13 to 13, in "uct_sm_ep_atomic64_fetch":
        "In Debian's build, a fetching and, or or xor over shared memory ignores its operand"
        => "`ATOMIC_MODE=device`, so the target's worker does atomics and must be making \
            progress";

    DIRECT_ENDPOINT_IDS = "direct_endpoint_ids", Setting, from 16, in "ucp_worker_get_ep_by_id":
        "Without failure detection, takes a late message's word for where its endpoint is, \
            even if that is freed"
        => "`PROTO_INDIRECT_ID=on`. Earlier releases cannot close such an endpoint";

    SHM_ON_THE_HEAP = "shm_on_the_heap", Setting, from 13, in "uct_iface_mem_alloc":
        "Falls back on the heap when shared memory runs out, and crashes on using that"
        => "`MM_ALLOC=md`, unless the host has XPMEM, which can only use the heap";

    REGISTRATION_CACHE = "registration_cache", Setting, from 22, in "ucs_rcache_region_invalidate":
        "Ends an aborted send only once nothing else uses its buffer's pages, and corrupts \
            the heap if the worker is gone by then"
        => "`RCACHE_ENABLE=n`, on a host with only TCP and shared memory. Earlier releases crash \
            on that abort without the cache";

    TCP_PUT = "tcp_put", Setting, from 13, in "uct_tcp_ep_replace_ep":
        "Crashes if a new endpoint takes over a socket on which one of TCP's own puts is \
            arriving"
        => "`TCP_PUT_ENABLE=n`, without failure detection and `stock_peers`. With a peer on \
            plain UCX, connect both ways before it puts";

    TAG_FRAGMENTS = "tag_fragments", Setting, from 13, in "ucp_eager_first_handler":
        "Never ends a tag receive whose sender goes between two fragments"
        => "`PROTOS=^egr*/multi/*` in peer error mode, unless a `RNDV_` threshold or scheme is \
            set. A synchronous message, or one above a segment, then costs a round trip. It has \
            no effect before UCX 1.16";

    BLOCKING_CONNECT = "blocking_connect", Setting, from 13, in "uct_tcp_cm_conn_start":
        "Blocks the whole worker in `connect`, for 135 s, while a lane's host does not answer"
        => "`TCP_CONN_NB=y`";

    SLOW_RDMA_KEEPALIVE = "slow_rdma_keepalive", Setting, from 13, in "ucp_wireup_keepalive_score_func":
        "Sends the keepalives of an RDMA endpoint by worker address over UD, which waits 30 s \
            for a dead peer"
        => "`UD_TIMEOUT=5s` in peer error mode. Software answers on UD, so a peer that is \
            stopped for that long is lost too";

    UNPINNED_MESSAGES = "unpinned_messages", Setting, from 16, in "ucp_am_eager_zcopy_completion":
        "Crashes if it cannot pin the data of an eager active message. For a rendezvous it fails at \
            one end, and leaves the other waiting"
        => "Where `ulimit -l` sets a limit, `PROTOS` has eager data copied and has the sender move \
            the rest. A send that cannot pin its buffer ends its connection";

    RESOLVED_IDS = "resolved_ids", Setting, from 23, in "ucp_ep_create_api_to_worker_addr":
        "Shakes hands as soon as an endpoint is made from a worker address, and a receive whose \
            sender dies then sometimes hangs"
        => "`RESOLVE_REMOTE_EP_ID=off`, as in earlier releases";

    OVERTAKEN_HANDSHAKE = "overtaken_handshake", Setting, from 13, in "ucp_rma_cmpl_handler":
        "Crashes if a put or an atomic that it emulates over shared memory overtakes the \
            handshake of the endpoint's RDMA lanes: the acknowledgment then names no endpoint"
        => "`RESOLVE_REMOTE_EP_ID=on` without failure detection, on a host with an RDMA card. An \
            endpoint's first message then waits for the handshake";

    LATE_ARMING = "late_arming", Check, from 13, in "ucp_worker_arm":
        "Does not look for RDMA completions that came just before it armed, and these signal nothing"
        => "Makes progress once more before sleeping";

    LOCAL_FLUSH = "local_flush", Check, from 13, in "ucp_ep_flush_nbx":
        "Ends over RDMA when the peer's cards have the puts, which may not be in memory yet"
        => "A flush then reads a byte back through each card, which costs a round trip";

    EVENTLESS_TRANSPORTS = "eventless_transports", Check, from 13, in "ucp_wireup_select_am_lane":
        "If a worker is to sleep, leaves out transports that have no events, or uses them and \
            sleeps through their messages"
        => "A context that has one goes without events, and its idle workers look every 1 ms";

    UNSET_HANDLERS = "unset_handlers", Check, from 13 to 19, in "ucp_am_invoke_cb":
        "Crashes on an active message whose id has no handler"
        => "Sets a handler for every id";

    UNHEARD_RENDEZVOUS = "unheard_rendezvous", Check, from 13 to 20, in "ucp_am_rndv_process_rts":
        "A peer on plain UCX can crash on a rendezvous message that it has no handler for"
        => "A close sends it no goodbye, and waits 100 ms instead";

    STALE_KEYS = "stale_keys", Check, from 13, in "uct_posix_rkey_unpack":
        "Maps whichever file now has the descriptor number in the key of memory that is gone. \
            Before 1.18 it crashes on any such key"
        => "`attach` first looks for the memory in its owner's `/proc`, and gives `PeerLost`";

    UNNOTICED_DEATH = "unnoticed_death", Check, from 13, in "uct_ep_keepalive_check":
        "Misses a shared-memory peer that dies before its handshake, or that its parent has \
            not reaped"
        => "An endpoint by worker address looks at the peer's process every 2 s";

    UNEQUAL_SEGMENTS = "unequal_segments", Check, from 13, in "uct_mm_ep_am_common_send":
        "Writes past a peer's buffer if their segment sizes differ"
        => "Addresses and greetings state the sizes, and connecting fails with the setting's \
            name";

    UNREAD_CLIENT = "unread_client", Redirection, from 13, in "uct_tcp_sockcm_ep_server_invoke_conn_req_cb":
        "Uses a destroyed listener for a client that had connected but not yet spoken"
        => "`recv` rejects that client's request before UCX sees it";

    BROKEN_SENDS = "broken_sends", Redirection, from 13, in "ucp_rma_sw_send_cmpl":
        "Aborts when it answers RMA over TCP to a peer that has gone, completes a \
            zero-copy send to it twice, and uses a freed lane if its greeting fails"
        => "`send` and `sendmsg` show each failure where UCX can handle it";

    FAILED_CONNECTS = "failed_connects", Redirection, from 13, in "uct_tcp_ep_create_socket_and_connect":
        "Crashes, or leaks a descriptor, if a lane's `connect` is refused. Waits for ever if TCP \
            connects a socket to itself, having picked the dead peer's port as its source"
        => "`connect` shows the failure where UCX can free the lane, and refuses a socket's own \
            address. A lane that UCX makes to answer a peer, or a `uct` endpoint, still leaks";

    FAILED_ACCEPTS = "failed_accepts", Redirection, from 13, in "uct_tcp_iface_connect_handler":
        "Stops listening for good if one `accept` lacks a descriptor"
        => "`accept` says that there is no caller yet";

    STALE_EVENTS = "stale_events", Redirection, from 13, in "ucs_async_dispatch_handlers":
        "Can hand a closed socket's event to a new one with its number, and then crash in the \
            handshake"
        => "`epoll_wait`, `socket` and `accept` give new sockets other numbers. UCX 1.13 \
            also queues such events, so there they avoid the last 64 numbers that had one";

    KEEPALIVE_DESCRIPTOR = "keepalive_descriptor", Redirection, from 13, in "ucs_sys_get_proc_create_time":
        "Takes a shared-memory peer for dead if no descriptor is free"
        => "Keeps one in reserve, which `open` lends";

    DEVICE_ORDER = "device_order", Redirection, from 13 to 15, in "uct_tcp_query_devices":
        "Lists TCP devices in an order that differs between hosts. Over three or more, both \
            ends of a lane can then wait for the other to connect"
        => "`opendir` and `readdir` sort them by name";

    INHERITED_SOCKETS = "inherited_sockets", Redirection, from 13, in "ucs_socket_create":
        "Leaves its descriptors to child processes, which keep a dead parent's connections \
            and ports open"
        => "They are made close-on-exec, and a forked child lets go of the sockets";

    STRAY_CLIENTS = "stray_clients", Redirection, from 13, in "uct_tcp_sockcm_ep_recv_nb":
        "Spins for good, or aborts, on bytes that are no request, and keeps a client that \
            says nothing for ever"
        => "`recv` fails for such bytes, and a client that stays silent is dropped";

    SILENT_HOSTS = "silent_hosts", Redirection, from 13, in "uct_tcp_iface_set_sockopt":
        "Takes 16 minutes to give up on a host that has stopped answering"
        => "Its sockets get keepalives, and one whose host acknowledges nothing is reset";

    READ_ONLY_MEMORY = "read_only_memory", Redirection, from 13, in "uct_ib_memh_access_flags":
        "Asks a card for write access to all memory, so a read-only buffer cannot be sent, and \
            can crash the sender"
        => "`ibv_reg_mr_iova2` tries again for reading alone";

    UNPINNED_BUFFERS = "unpinned_buffers", Redirection, from 13, in "uct_ud_verbs_iface_t_init":
        "Spins for good, or never sends, if `ulimit -l` leaves no room for its own buffers"
        => "`ibv_reg_mr_iova2` lets a new worker finish, which is then an error. A worker that \
            runs out later fails its RDMA endpoints";

    PAGEABLE_BUFFERS = "pageable_buffers", Redirection, from 16, in "ucp_am_eager_zcopy_completion":
        "Crashes in an eager active message if the CUDA driver refuses to pin its pool of headers"
        => "`cuMemHostRegister` always succeeds, and what it could not pin stays pageable";

    REPEATED_EVENTS = "repeated_events", Redirection, from 13, in "uct_ib_device_async_event_unregister":
        "Crashes on Soft-RoCE, which says more than once that a queue pair has finished"
        => "`ibv_get_async_event` passes only the first on";

    TABLES_AT_EXIT = "tables_at_exit", Redirection, from 13, in "ucs_async_global_cleanup":
        "Frees its global tables in `exit`, while its own thread and live workers still use them"
        => "If a context is alive then, `free` does nothing on the exiting thread. With a vendored \
            UCX that holds for the program's last destructors too";

    ATOMIC_ABORT = "atomic_abort", PrivateState, from 16, in "ucp_proto_abort_fatal_not_implemented":
        "Aborts if a peer is lost, or the worker dropped, while an atomic is queued"
        => "Gives the atomics the abort functions of the emulated put and get";

    UNSET_DATATYPE = "unset_datatype", PrivateState, from 13, in "ucp_get_req_handler":
        "Leaves a field of an answer to an emulated put or get unset, and can crash on it if \
            the peer is lost"
        => "Zeroes the requests in its pool, and uses none of them for a receive";

    OWED_ANSWER = "owed_answer", PrivateState, from 13 to 13, in "ucp_request_send_state_ff":
        "With assertions, aborts if either end goes while the answer to a TCP handshake is queued"
        => "Relabels that answer as a message which UCX is willing to discard";

    MISSING_LANES = "missing_lanes", PrivateState, from 20, in "ucp_worker_do_ep_keepalive":
        "Crashes on a lane that it could not make, if a peer goes during the handshake"
        => "Its two keepalive calls pass over such a lane. They cannot be reached in a vendored UCX";

    EAGER_TO_GPU = "eager_to_gpu", PrivateState, from 13 to 21, in "ucp_am_recv_data_nbx":
        "Crashes on receiving a large eager active message into GPU memory"
        => "Has UCX make only the copy";

    DEAD_SENDERS_SLOT = "dead_senders_slot", PrivateState, from 13, in "uct_mm_iface_poll_fifo":
        "A sender that dies while it writes to a worker's shared-memory queue blocks every \
            later message"
        => "Finds the queue by watching `getsockname`, and frees the slot";

    FULL_QUEUE = "full_queue", PrivateState, from 13, in "uct_mm_ep_flush":
        "Never ends a rendezvous operation if its peer dies, or its endpoint is aborted, while that \
            peer's shared-memory queue is full"
        => "On `sysv` and `posix`, the flush that cancels a lane succeeds without waiting for room";

    SHM_REACH = "shm_reach", PrivateState, from 13, in "uct_mm_iface_is_reachable_v2":
        "Picks shared memory with a peer of another user, pid namespace or network namespace, \
            and then fails, misses its death or cannot wake it"
        => "The context's memory domains call such a peer unreachable, so UCX picks another \
            transport";
}
