//! A node of the first release and one of today.

use std::env;

use ucx_test_support::{deadline, pattern};

use crate::*;

#[test]
#[cfg_attr(
    any(ucx_vendored, not(ucx_1_22), ucx_loaded_1_23, over_rdma),
    ignore = "the release is built on the 1.22 wheel alone"
)]
fn a_released_node_dials_is_dialled_and_is_sent_no_header() {
    let _deadline = deadline(120);
    let programs = env::var("TEST_RELEASED_PEERS").expect("scripts/test sets this");
    for release_dials in [false, true] {
        let mesh = shared_node(1, &Mesh::builder().hold_time(PATIENCE));
        let mut command = Command::new(format!("{programs}/mesh_peer"));
        let mut peer =
            start_peer(command.env("LD_LIBRARY_PATH", env::var("UCX_DIR").unwrap() + "/lib"));
        let address = recv_text(&mut peer.channel);
        if release_dials {
            peer.channel.send(mesh.local_addr().to_string().as_bytes());
            assert_eq!(mesh.recv().wait().unwrap().data(), b"hello");
        } else {
            peer.channel.send(b"");
        }
        mesh.add_peer(2, address).unwrap();

        // Several windows' worth, so that credit must flow both ways.
        drop(mesh.incoming());
        let sizes = [0, 5, 3 << 20, 9000, 6 << 20, 1, 3 << 20];
        let sends =
            sizes.map(|len| mesh.send_vectored(2, &[], vec![pattern(1, len), pattern(2, len)]));
        for len in sizes {
            let mut echo = mesh.incoming().wait().unwrap();
            assert!(echo.header().is_empty() && !echo.follows_gap());
            let data = echo.recv(Vec::with_capacity(echo.len())).wait().unwrap();
            assert!(data == [pattern(1, len), pattern(2, len)].concat());
        }
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        assert_eq!(mesh.dials(), u64::from(!release_dials));

        let refused = mesh.send_with_header(2, b"header", "data").wait().unwrap_err();
        assert_error(refused.error(), ErrorKind::Unsupported, "upgrade that node");
        mesh.send(2, "still connected").wait().unwrap();
        assert_eq!(mesh.recv().wait().unwrap().data(), b"still connected");
        assert_eq!(stats_of(&mesh, 2).losses, 0);

        // It does not number its sends, so any loss may have left a gap.
        mesh.endpoint(2).wait().unwrap().abort();
        eventually(|| mesh.connected_peers().is_empty());
        mesh.send(2, "again").wait().unwrap();
        let echo = mesh.recv().wait().unwrap();
        assert_eq!((echo.data(), echo.follows_gap()), (&b"again"[..], true));
        peer.kill();
    }
}
