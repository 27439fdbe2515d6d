//! The capabilities of a UCT interface. They are macros that bindgen cannot evaluate.

/// Has short active messages.
pub const UCT_IFACE_FLAG_AM_SHORT: u64 = 1 << 0;
/// Has buffered active messages.
pub const UCT_IFACE_FLAG_AM_BCOPY: u64 = 1 << 1;
/// Has zero-copy active messages.
pub const UCT_IFACE_FLAG_AM_ZCOPY: u64 = 1 << 2;
/// Has a pending queue.
pub const UCT_IFACE_FLAG_PENDING: u64 = 1 << 3;
/// Has short puts.
pub const UCT_IFACE_FLAG_PUT_SHORT: u64 = 1 << 4;
/// Has buffered puts.
pub const UCT_IFACE_FLAG_PUT_BCOPY: u64 = 1 << 5;
/// Has zero-copy puts.
pub const UCT_IFACE_FLAG_PUT_ZCOPY: u64 = 1 << 6;
/// Has short gets.
pub const UCT_IFACE_FLAG_GET_SHORT: u64 = 1 << 8;
/// Has buffered gets.
pub const UCT_IFACE_FLAG_GET_BCOPY: u64 = 1 << 9;
/// Has zero-copy gets.
pub const UCT_IFACE_FLAG_GET_ZCOPY: u64 = 1 << 10;
/// Reports a lost peer.
pub const UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE: u64 = 1 << 38;
/// Can be asked whether a peer is alive.
pub const UCT_IFACE_FLAG_EP_CHECK: u64 = 1 << 39;
/// Connects to an interface.
pub const UCT_IFACE_FLAG_CONNECT_TO_IFACE: u64 = 1 << 40;
/// Connects to an endpoint.
pub const UCT_IFACE_FLAG_CONNECT_TO_EP: u64 = 1 << 41;
/// Runs callbacks during progress.
pub const UCT_IFACE_FLAG_CB_SYNC: u64 = 1 << 44;
/// Looks for lost peers by itself.
pub const UCT_IFACE_FLAG_EP_KEEPALIVE: u64 = 1 << 46;
/// Reaches other hosts.
pub const UCT_IFACE_FLAG_INTER_NODE: u64 = 1 << 54;
/// In `event_flags`: signals the end of a send.
pub const UCT_IFACE_FLAG_EVENT_SEND_COMP: u64 = 1 << 0;
/// In `event_flags`: signals a message.
pub const UCT_IFACE_FLAG_EVENT_RECV: u64 = 1 << 1;
/// In `event_flags`: signals through an fd.
pub const UCT_IFACE_FLAG_EVENT_FD: u64 = 1 << 3;
