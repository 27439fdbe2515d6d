//! Starts the nodes, kills and restarts one, and checks what they report.
//!
//! A node reports in lines on its standard output, each of which begins with its topic.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use crate::Options;
use crate::common::{Result, peer_command};

/// A node's process, which is killed if the launcher fails.
struct Process {
    child: Child,
    /// The lines of its output that nobody has asked for yet.
    unread: Vec<String>,
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A process id, and a line or the end of its output.
type Output = (u32, Option<String>);

struct Nodes<'a> {
    options: &'a Options,
    /// Node `id` is at `id - 1`.
    processes: Vec<Process>,
    lines: (Sender<Output>, Receiver<Output>),
}

impl Nodes<'_> {
    /// Starts the node with the next id.
    fn start(&mut self, argument: Option<String>) -> Result {
        let mut command = peer_command()?;
        command.arg(format!("--node={}", self.processes.len() + 1)).args(argument);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (pid, lines) = (child.id(), self.lines.0.clone());
        thread::spawn(move || {
            let mut printed = output.lines().map_while(|line| line.ok()).map(Some).chain([None]);
            printed.try_for_each(|line| lines.send((pid, line)))
        });
        self.processes.push(Process { child, unread: Vec::new() });
        Ok(())
    }

    fn send_line(&mut self, id: u64, line: &str) -> Result {
        let input = self.processes[id as usize - 1].child.stdin.as_mut().expect("it is piped");
        Ok(writeln!(input, "{line}").map_err(|_| format!("node {id} has failed"))?)
    }

    /// Waits for a line on `topic` from node `id`. It fails as soon as any node does.
    fn wait_for(&mut self, id: u64, topic: &str) -> Result<String> {
        loop {
            if let Some(text) = self.take(id, topic) {
                return Ok(text);
            }
            // A node that waits for a peer gives up first, and can say more about why.
            let printed = self.lines.1.recv_timeout(3 * self.options.patience());
            let (pid, line) = printed.map_err(|_| format!("node {id} has made no progress"))?;
            if let Some(index) = self.processes.iter().position(|node| node.child.id() == pid) {
                let line = line.ok_or_else(|| format!("node {} has failed", index + 1))?;
                self.processes[index].unread.extend(Some(line).filter(|line| line != "progress"));
            }
        }
    }

    fn take(&mut self, id: u64, topic: &str) -> Option<String> {
        let unread = &mut self.processes[id as usize - 1].unread;
        let index = unread.iter().position(|line| line.starts_with(topic))?;
        Some(unread.remove(index)[topic.len()..].trim_start().to_owned())
    }
}

pub fn run(options: &Options) -> Result {
    let (ids, victim) = (1..=options.nodes, options.nodes);
    let mut nodes = Nodes { options, processes: Vec::new(), lines: channel() };
    ids.clone().try_for_each(|id| nodes.start((id == victim).then(|| "--doomed".to_owned())))?;
    let addresses =
        ids.clone().map(|id| nodes.wait_for(id, "listening")).collect::<Result<Vec<_>>>()?;
    ids.clone().try_for_each(|id| nodes.send_line(id, &addresses.join(" ")))?;

    nodes.wait_for(victim, "halfway")?;
    drop(nodes.processes.pop());
    println!("killed node {victim} halfway");
    if options.no_restart {
        if victim > 1 {
            // No node prints this topic, so the wait ends when one of them fails.
            nodes.wait_for(1, "nothing")?;
        }
        return Err("no node is left".into());
    }
    nodes.start(Some(format!("--listen={}", addresses[victim as usize - 1])))?;
    nodes.send_line(victim, &addresses.join(" "))?;

    for owner in ids.clone() {
        if nodes.wait_for(owner, "checksum")?.parse::<u64>()? != expected_checksum(options, owner) {
            return Err(format!("node {owner} has the wrong rows").into());
        }
    }
    let (mut batches, mut messages) = (0, 0);
    for id in ids.clone() {
        nodes.send_line(id, "report")?;
        let sent = nodes.wait_for(id, "sent")?;
        println!();
        std::iter::from_fn(|| nodes.take(id, "table")).for_each(|line| println!("{line}"));
        for count in sent.split(' ') {
            batches += u64::from(options.batches);
            messages += count.parse::<u64>()?;
        }
    }
    ids.clone().try_for_each(|id| nodes.send_line(id, "close"))?;
    for (id, node) in ids.zip(&mut nodes.processes) {
        if !node.child.wait()?.success() {
            return Err(format!("node {id} has failed").into());
        }
    }

    println!("\non connections that were never lost: batches={batches} messages={messages}");
    if messages != batches {
        return Err("a batch was not exactly one message".into());
    }
    println!("verified");
    Ok(())
}

fn expected_checksum(options: &Options, owner: u64) -> u64 {
    let sources = 1..=options.nodes;
    let pieces =
        sources.flat_map(|source| (0..options.batches).map(move |number| (source, number)));
    let sums = pieces.map(|(source, number)| options.job().batch(source, number, owner).checksum());
    sums.fold(0, u64::wrapping_add)
}
