//! Which transports an endpoint uses.

use ucx_sys as sys;

use super::state::EndpointState;
use crate::context::Transport;
use crate::process::printed;

impl EndpointState {
    /// Only UCX's printout has the lanes on every version, and says which one carries messages.
    pub(super) fn lanes(&self) -> Vec<Transport> {
        // SAFETY: callers have checked that the endpoint is open, and the stream is valid.
        parse(&printed(|stream| unsafe { sys::ucp_ep_print_info(self.handle(), stream) }))
    }
}

/// Reads lines such as `#  lane[0]:  2:sysv/memory.0 md[2] -> md[2]/sysv/sysdev[255] am keepalive`.
fn parse(printout: &str) -> Vec<Transport> {
    let lane = |line: &str| {
        let mut words = line.split_once(" lane[")?.1.split_whitespace().skip(1);
        let (_resource, place) = words.next()?.split_once(':')?;
        let (transport, _path) = place.rsplit_once('.')?;
        Some((!words.any(|role| role == "am"), Transport::parse(transport)?))
    };
    let mut lanes = Vec::from_iter(printout.lines().filter_map(lane));
    lanes.sort_by_key(|&(is_not_for_messages, _)| is_not_for_messages);
    lanes.into_iter().map(|(_, transport)| transport).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_message_lane_comes_first_and_the_connection_manager_is_left_out() {
        let printout = "#   lane[0]: cm tcp\n\
                        #   lane[1]:  1:rc_mlx5/mlx5_0:1.0 md[1] -> md[1]/ib/sysdev[255] rma_bw#0 am_bw#0\n\
                        #   lane[2]: 12:tcp/eth0.100.0 md[2] -> md[2]/tcp/sysdev[255] am keepalive\n";
        assert_eq!(format!("{:?}", super::parse(printout)), "[tcp/eth0.100, rc_mlx5/mlx5_0:1]");
    }
}
