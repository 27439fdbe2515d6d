//! Which transports an endpoint uses.

use ucx_sys as sys;

use super::state::EndpointState;
use crate::context::Transport;
use crate::process::printed;

pub(crate) struct Lane {
    pub(crate) transport: Transport,
    carries_messages: bool,
    /// The index of the peer's memory domain, if puts and gets can take this lane.
    pub(crate) rma_domain: Option<u32>,
}

impl EndpointState {
    /// The transports, starting with the one for messages.
    pub(super) fn lanes(&self) -> Vec<Transport> {
        parse_lanes(&self.printout()).into_iter().map(|lane| lane.transport).collect()
    }

    /// The peer's memory domains that puts reach over RDMA.
    pub(super) fn cards_of_peer(&self) -> Vec<u32> {
        let over_rdma =
            parse_lanes(&self.printout()).into_iter().filter(|it| it.transport.is_rdma());
        over_rdma.filter_map(|lane| lane.rma_domain).collect()
    }

    /// Only UCX's printout has the lanes on every version, and says what each one carries.
    pub(crate) fn printout(&self) -> String {
        // SAFETY: callers have checked that the endpoint is open, and the stream is valid.
        printed(|stream| unsafe { sys::ucp_ep_print_info(self.handle(), stream) })
    }
}

/// Reads lines such as `#  lane[0]:  2:sysv/memory.0 md[2] -> md[2]/sysv/sysdev[255] am keepalive`.
pub(crate) fn parse_lanes(printout: &str) -> Vec<Lane> {
    let lane = |line: &str| {
        let words = Vec::from_iter(line.split_once(" lane[")?.1.split_whitespace().skip(1));
        let (_resource, place) = words.first()?.split_once(':')?;
        let (transport, _path) = place.rsplit_once('.')?;
        let domain = || line.split_once("-> md[")?.1.split_once(']')?.0.parse().ok();
        Some(Lane {
            transport: Transport::parse(transport)?,
            carries_messages: words.contains(&"am"),
            rma_domain: domain().filter(|_| words.iter().any(|role| role.starts_with("rma"))),
        })
    };
    let mut lanes = Vec::from_iter(printout.lines().filter_map(lane));
    lanes.sort_by_key(|lane| !lane.carries_messages);
    lanes
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_message_lane_comes_first_and_the_connection_manager_is_left_out() {
        let printout = "#   lane[0]: cm tcp\n\
                        #   lane[1]:  1:rc_mlx5/mlx5_0:1.0 md[1] -> md[3]/ib/sysdev[255] rma_bw#0 am_bw#0\n\
                        #   lane[2]: 12:tcp/eth0.100.0 md[2] -> md[2]/tcp/sysdev[255] am keepalive\n";
        let lanes =
            super::parse_lanes(printout).into_iter().map(|it| (it.transport, it.rma_domain));
        assert_eq!(
            format!("{:?}", Vec::from_iter(lanes)),
            "[(tcp/eth0.100, None), (rc_mlx5/mlx5_0:1, Some(3))]"
        );
    }
}
