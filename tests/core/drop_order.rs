use std::any::Any;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tracing::{Event, Level, Metadata, span};
use ucx::{ErrorMode, Local, Shared};
use ucx_test_support::{
    ANY_PORT, Build, IS_EMULATED, NETWORK, OVER_RDMA, Peer, SHM_AND_NETWORK, SLOWDOWN, Usage,
    deadline, is_brief, is_under_valgrind, isolated, loopback, quick_start, role, self_connected,
};

use crate::{MOMENT, SOON};

/// Collects warnings and errors.
#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            self.0.lock().unwrap().push(format!("{value:?}"))
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Runs `test` in a process of its own, which must log no warning and keep no thread.
fn cleanly(test: impl FnOnce()) {
    let _deadline = deadline(170);
    isolated(&[], || {
        let warnings = Warnings::default();
        tracing::subscriber::set_global_default(warnings.clone()).unwrap();
        let threads = Usage::now().threads;
        test();
        let _deadline = deadline(10);
        while Usage::now().threads > threads + 1 {
            thread::sleep(MOMENT / 10);
        }
        assert_eq!(*warnings.0.lock().unwrap(), Vec::<String>::new());
    });
}

/// A context, worker, listener, endpoint, region and request, all in use.
macro_rules! objects {
    ($threading:ty, $order:expr, $any:ty) => {{
        let mode = if $order % 4 == 3 { ErrorMode::None } else { ErrorMode::Peer };
        let context = loopback()
            .transports(if $order % 11 == 0 { SHM_AND_NETWORK } else { NETWORK })
            .error_mode(mode)
            .build()
            .unwrap();
        let worker = <$threading>::worker(&context);
        let listener = worker.listen(ANY_PORT).unwrap();
        let endpoint = worker.connect_worker(&worker.address().unwrap()).unwrap();
        let region = context.expose(4096).unwrap();
        let remote = endpoint.attach(&region.descriptor()).unwrap();
        remote.put(0, "data").wait().unwrap();
        endpoint.flush().wait().unwrap();
        let request = worker.tag_recv(1, region.clone());
        let objects: Vec<Box<$any>> = vec![
            Box::new(context),
            Box::new(worker),
            Box::new(listener),
            Box::new((endpoint, remote)),
            Box::new(region),
            Box::new(request),
        ];
        objects
    }};
}

/// How far apart the orders are in a full run, in a brief one or over RDMA, and under valgrind.
fn stride(strides: [usize; 3]) -> usize {
    strides[if is_under_valgrind() { 2 } else { (is_brief() || OVER_RDMA).into() }]
}

/// Drops the objects in permutation number `order`.
fn drop_in_order<T>(mut objects: Vec<T>, mut order: usize) {
    while !objects.is_empty() {
        let count = objects.len();
        drop(objects.remove(order % count));
        order /= count;
    }
}

#[test]
fn local_objects_drop_cleanly_in_every_order() {
    cleanly(|| {
        (0..720)
            .step_by(stride([1, 11, 47]))
            .for_each(|order| drop_in_order(objects!(Local, order / 6, dyn Any), order))
    });
}

#[test]
fn shared_objects_drop_cleanly_on_the_progress_thread_too() {
    cleanly(|| {
        for order in (0..720).step_by(stride([7, 37, 107])) {
            let objects = objects!(Shared, order / 6, dyn Any + Send);
            let worker = objects[1].downcast_ref::<ucx::Worker<Shared>>().unwrap().clone();
            let (give_task, get_task) = mpsc::channel();
            let (done, dropped) = mpsc::channel();
            let task = worker.spawn(async move {
                // By now the task holds the only handles.
                let own_task = get_task.recv().unwrap();
                drop_in_order(objects, order);
                drop(own_task);
                done.send(thread::current().name().map(str::to_owned)).unwrap();
            });
            drop(worker);
            give_task.send(task).unwrap();
            assert_eq!(dropped.recv_timeout(SOON).unwrap().as_deref(), Some("ucx-progress"));
        }
    });
}

#[test]
fn connected_sockets_drop_cleanly_from_either_end() {
    cleanly(|| {
        for order in (0..24).step_by(stride([1, 1, 5])) {
            let context =
                loopback().transports([NETWORK, SHM_AND_NETWORK][order % 2]).build().unwrap();
            let listener = context.shared_worker().unwrap().listen(ANY_PORT).unwrap();
            let connecting = context.shared_worker().unwrap().connect(listener.local_addr());
            let (accepted, connected) =
                (listener.accept().wait().unwrap(), connecting.wait().unwrap());
            let unreceived = connected.tag_send(1, vec![0; 1 << 20]);
            drop_in_order::<Box<dyn Any>>(
                vec![
                    Box::new(listener),
                    Box::new(accepted),
                    Box::new(connected),
                    Box::new(unreceived),
                ],
                order,
            );
        }
    });
}

#[test]
fn a_process_can_exit_while_another_thread_drops_its_workers() {
    let _deadline = deadline(120);
    if let Some((delay, _)) = role() {
        let context = loopback().transports(NETWORK).build().unwrap();
        let workers = [(); 8].map(|()| self_connected::<Shared>(loopback().transports(NETWORK)));
        let (dropping, has_begun) = mpsc::channel();
        thread::spawn(move || {
            dropping.send(()).unwrap();
            drop((workers, context));
        });
        has_begun.recv().unwrap();
        thread::sleep(Duration::from_micros(delay.parse().unwrap()));
        std::process::exit(0);
    }
    for delay in (0..if IS_EMULATED { 8 } else { 30 }).map(|step| step * 100 * SLOWDOWN) {
        let mut command = Peer::command(&delay.to_string());
        Peer::start(quick_start(&mut command).envs([crate::DIRTY_HEAP])).join();
    }
}

#[test]
fn ucxs_log_reaches_tracing() {
    isolated(&[], || {
        let warnings = Warnings::default();
        tracing::subscriber::set_global_default(warnings.clone()).unwrap();
        loopback().transports(&format!("{NETWORK},ugni")).build().unwrap();
        assert!(
            warnings.0.lock().unwrap().iter().any(|line| line.contains("'ugni' is not available"))
        );
    });
}
