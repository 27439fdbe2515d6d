use std::time::Duration;

use ucx::{Context, ErrorKind, ErrorMode, Features, Local, MemoryType, Version};
use ucx_test_support::{NETWORK, deadline, isolated, loopback, self_connected};

use crate::assert_error;

#[test]
fn the_intended_ucx_is_loaded() {
    let (loaded, headers) = (Version::loaded(), Version::headers());
    let ahead = u32::from(cfg!(ucx_loaded_1_23));
    assert_eq!((loaded.major(), loaded.minor()), (headers.major(), headers.minor() + ahead));
    if let Ok(intended) = std::env::var("TEST_UCX_VERSION") {
        assert_eq!(loaded.to_string(), intended);
    }
    let linked = if ucx_sys::VENDORED {
        std::env::current_exe().unwrap()
    } else {
        std::path::Path::new(ucx_sys::LIB_DIR.unwrap()).join("libucp.so")
    };
    // A wheel has a copy of the library under each of its names.
    assert_eq!(ucx::library_path().unwrap().parent(), linked.canonicalize().unwrap().parent());
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about TCP's settings")]
fn mistyped_settings_are_errors() {
    let _deadline = deadline(60);
    let build = |name, value| loopback().set(name, value).build();
    assert_error(build("RNDV_TRESH", "1"), ErrorKind::Config, &["RNDV_TRESH"]);
    assert_error(build("TCP_TX_SEG_SIZ", "8k"), ErrorKind::Config, &["TCP_TX_SEG_SIZ"]);
    assert_error(build("UCX_TLS", "tcp"), ErrorKind::Config, &["prefix"]);
    assert_error(build("", ""), ErrorKind::Config, &[]);
    assert_error(build("TLS", "t\0cp"), ErrorKind::Config, &["NUL"]);
    assert_error(build("RNDV_THRESH", "soon"), ErrorKind::Config, &["RNDV_THRESH", "soon"]);
    assert_error(build("TCP_TX_SEG_SIZE", "huge"), ErrorKind::Config, &["TX_SEG_SIZE", "huge"]);
    for (name, value) in [
        ("TCP_TX_SEG_SIZE", "16k"),
        ("MM_ERROR_HANDLING", "n"),
        ("CM_REUSEADDR", "n"),
        ("POSIX_FIFO_SIZE", "128"),
    ] {
        assert_eq!(build(name, value).unwrap().setting(name), Some(value));
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about TCP's settings")]
fn a_transports_setting_takes_effect() {
    let header_limit = |size| {
        loopback()
            .transports("tcp")
            .set("TCP_TX_SEG_SIZE", size)
            .build()
            .unwrap()
            .worker()
            .unwrap()
            .max_am_header()
    };
    assert!(header_limit("2k") < 2048 && header_limit("6k") > 4096);
}

#[test]
fn made_up_transports_and_devices_name_the_choices() {
    let _deadline = deadline(60);
    isolated(&[("UCX_NET_DEVICES", "eth99")], || {
        assert_error(Context::new(), ErrorKind::Config, &["UCX_NET_DEVICES=eth99", "lo"])
    });
    isolated(&[("UCX_TLS", "pigeon")], || {
        assert_error(Context::new(), ErrorKind::Config, &["UCX_TLS=pigeon", "tcp", "posix"])
    });
    isolated(&[("UCX_TLS", "tcp"), ("UCX_NET_DEVICES", "eth99")], || {
        assert_error(Context::new(), ErrorKind::Config, &["UCX_NET_DEVICES=eth99"])
    });
    isolated(&[("UCX_RNDV_THRESH", "soon")], || {
        assert_error(Context::new(), ErrorKind::Config, &["RNDV_THRESH", "soon"])
    });
}

#[test]
fn the_builder_beats_the_environment_which_beats_the_defaults() {
    let keepalive = |builder: ucx::ContextBuilder| {
        builder.build().unwrap().setting("KEEPALIVE_INTERVAL").unwrap().to_owned()
    };
    isolated(&[], || assert_eq!(keepalive(loopback()), "2000000.00us"));
    isolated(&[("UCX_KEEPALIVE_INTERVAL", "3s")], || {
        assert_eq!(keepalive(loopback()), "3000000.00us");
        assert_eq!(keepalive(loopback().set_default("KEEPALIVE_INTERVAL", "5s")), "3000000.00us");
        assert_eq!(keepalive(loopback().keepalive(Duration::from_secs(4))), "4000000.00us");
    });
}

#[test]
fn operations_need_their_feature() {
    let (worker, endpoint) = self_connected::<Local>(loopback().features(Features::empty()));
    let remote = endpoint.attach(&worker.context().expose(8).unwrap().descriptor()).unwrap();
    assert_error(endpoint.tag_send(1, "x").wait(), ErrorKind::Unsupported, &["Features::TAG"]);
    assert_error(worker.tag_recv(1, vec![0]).wait(), ErrorKind::Unsupported, &["Features::TAG"]);
    assert_error(worker.tag_probe(1).wait(), ErrorKind::Unsupported, &["Features::TAG"]);
    assert_error(remote.put(0, "x").wait(), ErrorKind::Unsupported, &["Features::RMA"]);
    assert_error(endpoint.stream(), ErrorKind::Unsupported, &["Features::STREAM"]);
    assert_error(
        endpoint.stream_recv(vec![0]).wait(),
        ErrorKind::Unsupported,
        &["Features::STREAM"],
    );
    assert!(endpoint.error().is_none());
}

#[test]
fn what_this_ucx_lacks_is_unsupported() {
    assert_error(
        loopback().transports(NETWORK).build().unwrap().require_memory_type(MemoryType::Cuda),
        ErrorKind::Unsupported,
        &["cuda"],
    );
    if Version::loaded() >= Version::new(1, 22, 0) {
        let (worker, endpoint) = self_connected::<Local>(loopback().set("PROTO_ENABLE", "n"));
        let remote = endpoint.attach(&worker.context().expose(8).unwrap().descriptor()).unwrap();
        assert_error(remote.put(0, "x").wait(), ErrorKind::Unsupported, &["PROTO_ENABLE"]);
    }
    if Version::loaded() < Version::new(1, 20, 0) {
        assert_error(
            loopback().features(Features::DEVICE).build(),
            ErrorKind::Unsupported,
            &["1.20"],
        );
    }
}

#[test]
fn addresses_of_incompatible_contexts_are_refused() {
    let worker = loopback().build().unwrap().worker().unwrap();
    let connect = |builder: ucx::ContextBuilder| {
        worker.connect_worker(&builder.build().unwrap().worker().unwrap().address().unwrap())
    };
    assert_error(
        connect(loopback().error_mode(ErrorMode::None)),
        ErrorKind::Config,
        &["error_mode"],
    );
    assert_error(connect(loopback().stock_peers(true)), ErrorKind::Config, &["stock_peers"]);
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about TCP's settings")]
fn names_that_this_host_lacks_are_passed_over() {
    let _deadline = deadline(60);
    for variable in [
        ("UCX_TLS", "rc,tcp"),
        ("UCX_TLS", "tcp,sockcm,cuda_copy,cuda_ipc"),
        ("UCX_TLS", "rocm_gdr,ze_gdr,ugni_rdma,tcp"),
        ("UCX_NET_DEVICES", "mlx5_[0-7]:1,lo"),
        ("UCX_NET_DEVICES", "lo,mlx5_0:1"),
    ] {
        isolated(&[variable], || {
            let context = Context::new().unwrap();
            assert!(context.transports().iter().any(|it| it.to_string() == "tcp/lo"));
        });
    }
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "older UCX takes no ranges")]
fn a_range_of_devices_is_taken() {
    let _deadline = deadline(60);
    if let Some((_, mut test)) = ucx_test_support::role() {
        let context =
            Context::builder().transports("tcp").net_devices("rail[0-1]").build().unwrap();
        return test.send(format!("{:?}", context.transports()).as_bytes());
    }
    let hosts = ucx_test_support::Hosts::new(3);
    assert_eq!(hosts.a.spawn("lister").channel.recv(), b"[tcp/rail0, tcp/rail1]");
}

#[test]
fn a_configuration_file_acts_as_a_variable_does() {
    let _deadline = deadline(60);
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/core/site");
    isolated(&[("UCX_CONFIG_DIR", directory)], || {
        let context = Context::new().unwrap();
        assert!(context.setting("KEEPALIVE_INTERVAL").unwrap().starts_with("60"));
        assert!(context.setting("PROTOS").is_none_or(|chosen| !chosen.contains("egr")));
    });
    isolated(&[("UCX_CONFIG_DIR", directory), ("UCX_KEEPALIVE_INTERVAL", "7s")], || {
        assert!(Context::new().unwrap().setting("KEEPALIVE_INTERVAL").unwrap().starts_with('7'));
    });
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about TCP's settings")]
fn sizes_that_both_ends_must_share_work_or_are_named() {
    let _deadline = deadline(120);
    let patience = Duration::from_secs(20);
    for (transports, name, value) in [
        ("tcp,shm", "MM_SEG_SIZE", "32k"),
        ("tcp,shm", "MM_SEG_SIZE", "1k"),
        ("tcp,shm", "MM_FIFO_SIZE", "1024"),
        ("tcp,shm", "MM_FIFO_ELEM_SIZE", "512"),
        ("tcp", "MM_SEG_SIZE", "32k"),
        ("tcp", "TCP_RX_SEG_SIZE", "256k"),
        ("tcp", "TCP_TX_SEG_SIZE", "4k"),
        ("tcp,shm", "SEG_SIZE", "32k"),
    ] {
        let usual = ucx_test_support::loopback().transports(transports);
        let contexts = [usual.clone().set(name, value), usual].map(|it| it.build().unwrap());
        for order in [[0, 1], [1, 0]] {
            let [sender, receiver] = order.map(|index| contexts[index].shared_worker().unwrap());
            let listener = receiver.listen("127.0.0.1:0").unwrap();
            let (connecting, accepted) = (sender.connect(listener.local_addr()), listener.accept());
            let _accepted = accepted.wait_timeout(patience).unwrap();
            for connected in
                [connecting.wait(), sender.connect_worker(&receiver.address().unwrap())]
            {
                println!("{name}={value} over {transports}: {connected:?}");
                let Ok(endpoint) = connected else {
                    assert_error(connected, ErrorKind::Config, &[name]);
                    continue;
                };
                for bytes in
                    [200, 5000, 30_000, 200_000].map(|len| ucx_test_support::pattern(1, len))
                {
                    let sent = endpoint.tag_send(1, bytes.clone());
                    assert!(
                        receiver.tag_recv_vec(1).wait_timeout(patience).unwrap().unwrap().buffer
                            == bytes
                    );
                    sent.wait().unwrap();
                }
            }
        }
    }
}
