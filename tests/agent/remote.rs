//! An agent in another process, ours or NIXL's. Both obey the messages of `nixl_peer.py`.

use std::collections::HashMap;

use serde_json::{Value, json};
use ucx_agent::{Agent, ErrorKind, RegistrationHandle};
use ucx_test_support::{Channel, Peer, pattern, role};

use crate::common::{MOMENT, PATIENCE, Setup, contents, counting, gpu_pool, register};

pub struct Remote {
    pub process: Peer,
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn unhex(text: &Value) -> Vec<u8> {
    let text = text.as_str().unwrap();
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..][..2], 16).unwrap()).collect()
}

impl Remote {
    /// Starts one of our agents. The calling test must begin with [`serve`].
    pub fn spawn(name: &str, setup: Setup) -> Remote {
        let mut command = Peer::command(&format!("{setup:?} {name}"));
        Remote { process: Peer::start(ucx_test_support::quick_start(&mut command)) }
    }

    /// Starts one of our agents with `len` bytes, loads it into `agent`, and gives their address.
    pub fn join(agent: &Agent, name: &str, setup: Setup, len: usize) -> (Remote, usize) {
        let mut remote = Remote::spawn(name, setup);
        let addr = remote.register(len);
        assert_eq!(agent.load_remote_md(&remote.metadata()).unwrap(), name);
        (remote, addr)
    }

    pub fn begin(&mut self, request: Value) {
        self.process.channel.send(request.to_string().as_bytes());
    }

    #[track_caller]
    pub fn finish(&mut self) -> Value {
        let mut reply: Value = serde_json::from_slice(&self.process.channel.recv()).unwrap();
        assert!(reply["error"].is_null(), "the peer failed: {}", reply["error"]);
        reply["value"].take()
    }

    #[track_caller]
    pub fn call(&mut self, request: Value) -> Value {
        self.begin(request);
        self.finish()
    }

    /// Registers [`counting`] bytes, and gives their address.
    pub fn register(&mut self, len: usize) -> usize {
        self.call(json!(["register", len])).as_u64().unwrap() as usize
    }

    pub fn metadata(&mut self) -> Vec<u8> {
        unhex(&self.call(json!(["metadata"])))
    }

    #[track_caller]
    pub fn load(&mut self, blob: &[u8]) {
        self.call(json!(["load", hex(blob)]));
    }

    #[track_caller]
    pub fn assert_holds(&mut self, addr: usize, expected: &[u8]) {
        assert_eq!(self.call(json!(["checksum", addr])), crc32fast::hash(expected));
    }

    #[track_caller]
    pub fn assert_notified(&mut self, sender: &str, message: &[u8]) {
        assert_eq!(self.call(json!(["next_notification"])), json!([sender, hex(message)]));
    }

    /// Our own agents only.
    #[track_caller]
    pub fn assert_not_notified(&mut self) {
        assert_eq!(self.call(json!(["is_quiet"])), true, "a notification came");
    }
}

/// In a peer process, runs its agents until the test ends it. Elsewhere, returns false.
pub fn serve() -> bool {
    let Some((mut role, mut test)) = role() else { return false };
    loop {
        let Some((setup, name)) = Setup::of_role(&role) else { return false };
        role = obey(&setup.agent(name), setup, &mut test);
    }
}

/// Returns the role of the agent that is to take this one's place.
pub fn obey(agent: &Agent, setup: Setup, test: &mut Channel) -> String {
    let mut memory = HashMap::<usize, RegistrationHandle>::new();
    let mut held = None;
    let next = || agent.notifications().recv().wait_timeout(PATIENCE).unwrap();
    loop {
        let request: Value = serde_json::from_slice(&test.recv()).unwrap();
        let number = |index: usize| request[index].as_u64().unwrap() as usize;
        let value = match request[0].as_str().unwrap() {
            "register" => {
                let handle = setup.memory(agent, counting(number(1)));
                json!(*memory.entry(handle.addr()).insert_entry(handle).key())
            }
            "allocate" => {
                let handle = agent.allocate(number(1)).unwrap();
                json!(*memory.entry(handle.addr()).insert_entry(handle).key())
            }
            "allocate_gpu" => {
                let handle = gpu_pool(agent, number(2), counting(number(1)));
                json!(*memory.entry(handle.addr()).insert_entry(handle).key())
            }
            "register_heap" => {
                let handle = register(agent, counting(number(1)), ());
                json!(*memory.entry(handle.addr()).insert_entry(handle).key())
            }
            "driver_calls" => json!(cuda_sim::calls()),
            "refuse_the_copy_kernel" => json!(cuda_sim::refuse_the_copy_kernel()),
            "hold" => json!(held.replace(cuda_sim::hold()).is_none()),
            "held_copies" => json!(held.as_ref().map(cuda_sim::Hold::copies)),
            "release" => json!(held.take().is_some()),
            "listen" => json!(agent.listen(request[1].as_str().unwrap()).unwrap().to_string()),
            "deregister" => json!(memory.remove(&number(1)).is_some()),
            "checksum" => json!(crc32fast::hash(&contents(&memory[&number(1)]))),
            "metadata" => json!(hex(&setup.metadata(agent))),
            "load" => json!(agent.load_remote_md(&unhex(&request[1])).unwrap()),
            "invalidate" => {
                json!(agent.invalidate_remote_md(request[1].as_str().unwrap()).unwrap())
            }
            "notify" => {
                let name = request[1].as_str().unwrap();
                json!(agent.send_notification(name, &unhex(&request[2])).unwrap())
            }
            "next_notification" => {
                let notification = next();
                json!([notification.sender(), hex(notification.message())])
            }
            "count_notifications" => {
                json!((0..number(1)).map(|_| next().message().len()).sum::<usize>())
            }
            // Whether the memory holds a seed's pattern the moment a notification arrives.
            "holds_when_notified" => {
                let region = &memory[&number(1)];
                let expected = pattern(number(2) as u64, region.len());
                next();
                // The end is written last, so it is read first.
                let mut end = [0; 64];
                region.read(region.len() - end.len(), &mut end).unwrap();
                json!(expected.ends_with(&end) && contents(region) == expected)
            }
            "is_quiet" => {
                let waited = agent.notifications().recv().wait_timeout(MOMENT);
                json!(waited.is_err_and(|error| error.kind() == ErrorKind::TimedOut))
            }
            "become" => return request[1].as_str().unwrap().to_owned(),
            other => panic!("unknown request {other}"),
        };
        test.send(json!({ "value": value }).to_string().as_bytes());
    }
}
