//! A dial of a closed port on this host, for which the kernel picks that same port as the source. TCP
//! then connects the socket to itself. By chance that is one dial in some thousands.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use ucx::{ErrorKind, ErrorMode};
use ucx_agent::{Agent, AgentConfig, Via};
use ucx_test_support::{Peer, deadline, loopback, role};

const PORT: u16 = 40_000;

/// Sets the ports from which the kernel picks, for a dial's source and for a listener on port 0.
fn set_ports(first: u16, last: u16) {
    fs::write("/proc/sys/net/ipv4/ip_local_port_range", format!("{first} {last}")).unwrap();
}

#[test]
#[cfg_attr(
    host_lacks = "ipc_limits",
    ignore = "this kernel keeps a namespace from setting its limits"
)]
fn a_dial_from_the_dead_peers_own_port_is_refused_and_leaves_the_port_free() {
    let _deadline = deadline(60);
    if role().is_none() {
        let script = r#"PATH=$PATH:/usr/sbin:/sbin; mount -t sysfs sysfs /sys
            ip link set lo up; ip route add default dev lo; exec "$0" "$@""#;
        let launcher = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", script];
        return Peer::start(&mut Peer::command_under(&launcher, "dialler")).join();
    }
    let address = SocketAddr::from(([127, 0, 0, 1], PORT));
    let assert_is_free = || drop(TcpListener::bind(address).unwrap());

    for mode in [ErrorMode::Peer, ErrorMode::None] {
        set_ports(PORT + 1, PORT + 1000);
        let context = loopback().transports("tcp").error_mode(mode).build().unwrap();
        let worker = context.worker().unwrap();
        set_ports(PORT, PORT);
        let dead = context.worker().unwrap().address().unwrap();

        let error = worker.connect_worker(&dead).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
        assert!(error.to_string().contains("Connection refused"), "{error}");
        assert_is_free();

        for host in ["127.0.0.1", "0.0.0.0"] {
            let error = worker.connect((host, PORT)).wait().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
            assert_is_free();
        }
    }

    set_ports(PORT + 1, PORT + 1000);
    let config = AgentConfig::default().context(loopback()).timeout(Duration::from_millis(100));
    let agent = Agent::new_configured("agent", &config).unwrap();
    set_ports(PORT, PORT);
    let error = agent.send_local_md(Via::Socket(address)).unwrap_err();
    assert_eq!(error.kind(), ucx_agent::ErrorKind::Unreachable, "{error}");
    assert_is_free();
}
