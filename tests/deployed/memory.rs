//! Memory that is gone, memory that is short, and what regions leave behind.

use std::fs::{self, File};
use std::time::Duration;

use ucx::{Context, ErrorKind};
use ucx_test_support::{Peer, Usage, deadline, isolated, loopback, pattern, role, self_connected};

#[test]
fn a_key_or_address_of_memory_that_is_gone_reaches_no_other_file() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let build = || loopback().transports("posix").build().unwrap();
        let (worker, owner) = (build().worker().unwrap(), build());
        let owners_worker = owner.worker().unwrap();
        let (address, descriptor) =
            (owners_worker.address().unwrap(), owner.expose(4096).unwrap().descriptor());
        let endpoint = worker.connect_worker(&address).unwrap();
        drop((owner, owners_worker));

        // These take the numbers of the descriptors that were closed.
        let path = std::env::temp_dir().join(format!("ucx-bystander-{}", std::process::id()));
        let bytes = pattern(1, 1 << 20);
        fs::write(&path, &bytes).unwrap();
        let files = Vec::from_iter((0..40).map(|_| File::open(&path).unwrap()));
        let attached =
            endpoint.attach(&descriptor).and_then(|remote| remote.put_blocking(0, b"late"));
        let connected = build().worker().unwrap().connect_worker(&address).map(drop);
        let is_intact = fs::read(&path).unwrap() == bytes;
        drop((files, fs::remove_file(path)));
        assert!(is_intact);
        assert_eq!(attached.unwrap_err().kind(), ErrorKind::PeerLost);
        assert_eq!(connected.unwrap_err().kind(), ErrorKind::Unreachable);
    });
}

#[test]
fn a_copy_that_does_not_fit_the_address_space_is_an_error() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let agent = ucx_agent::Agent::new("alone").unwrap();
        let (region, pool) = (
            loopback().build().unwrap().expose(1 << 30).unwrap(),
            agent.allocate(1 << 30).unwrap(),
        );
        let limit = libc::rlimit {
            rlim_cur: (address_space() + (256 << 20)) as _,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the call only reads the struct.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        assert_eq!(region.read_vec(0, 1 << 30).unwrap_err().kind(), ErrorKind::Exhausted);
        assert_eq!(pool.read_vec(0, 1 << 30).unwrap_err().kind(), ucx_agent::ErrorKind::Exhausted);
    });
}

fn address_space() -> usize {
    let pages = fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').next().unwrap().parse::<usize>().unwrap() * 4096
}

fn segments() -> usize {
    fs::read_to_string("/proc/sysvipc/shm").unwrap().lines().count() - 1
}

#[test]
fn regions_leave_segments_to_workers_and_level_off() {
    let _deadline = deadline(120);
    let Some((_, mut test)) = role() else {
        // It has the IPC namespace's segments to itself.
        let mut command = Peer::command_under(&["unshare", "--map-root-user", "--ipc"], "alone");
        return assert_eq!(Peer::start(&mut command).channel.recv(), b"ran");
    };
    let context = loopback().build().unwrap();
    let many = |context: &Context| {
        let regions = Vec::from_iter((0..4500).map(|_| context.expose(4096).unwrap()));
        regions.iter().for_each(|region| region.write(0, b"used").unwrap());
        let (_worker, endpoint) = self_connected::<ucx::Local>(loopback());
        endpoint.flush().wait_timeout(Duration::from_secs(20)).unwrap().unwrap();
        drop(regions);
        (Usage::now().descriptors, address_space())
    };
    many(&context);
    let ((descriptors, space), (later_descriptors, later_space)) = (many(&context), many(&context));
    assert!(
        later_descriptors <= descriptors && later_space < space + (4 << 20),
        "{space}, {later_space}"
    );
    assert!(segments() <= 512, "{}", segments());
    drop(context);
    assert_eq!(segments(), 0);

    let (context, before) = (loopback().build().unwrap(), address_space());
    for pages in 1..=4500 {
        let region = context.expose(pages * 4096).unwrap();
        assert_eq!(region.read_vec(region.len() - 4, 4).unwrap(), [0; 4]);
        region.write(region.len() - 4, b"used").unwrap();
    }
    assert!(segments() <= 128 && address_space() - before < 20 * 4500 * 4096);

    // Regions of many sizes could take every segment.
    let sizes = (0..5000).map(|index| (index % 10 + 1) * 4096);
    let _regions = Vec::from_iter(sizes.map(|size| context.expose(size).unwrap()));
    assert!((3000..=4096 - 256).contains(&segments()), "{}", segments());
    test.send(b"ran");
}
