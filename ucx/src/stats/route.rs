//! Which transport and protocol UCX has chosen for an operation. Only its printout says.

use std::fmt;

use crate::buffer::MemoryType;
use crate::context::Transport;
use crate::endpoint::Endpoint;
use crate::endpoint::lanes::parse_lanes;
use crate::error::Result;
use crate::worker::threading::Threading;

/// An operation to ask the [route](Endpoint::route) of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationKind {
    /// A tagged message.
    TagSend,
    /// An active message with no reply flag, whose protocol is left to UCX.
    AmSend,
    /// Stream data.
    StreamSend,
    /// A put.
    Put,
    /// A get.
    Get,
}

/// How UCX carries an operation. `Display` gives both parts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The transports that carry its data.
    pub transports: Vec<Transport>,
    /// The protocol, in UCX's own words, which differ between its versions: `eager short` or
    /// `rndv`, for example. `None` if UCX does not say.
    pub protocol: Option<String>,
}

impl<M: Threading> Endpoint<M> {
    /// How UCX carries an operation on `len` bytes of contiguous local memory of `memory_type`.
    ///
    /// From 1.16, UCX names a protocol for streams and for GPU memory only once it has carried such
    /// an operation, and none for puts and gets: `UCX_PROTO_INFO=y` has it print those. A region
    /// that can be [mapped](crate::RemoteRegion::map) is read and written by a plain copy.
    ///
    /// ```
    /// # use ucx::{MemoryType, stats::OperationKind};
    /// # let worker = ucx::Context::builder().net_devices("lo").build()?.worker()?;
    /// # let peer = worker.connect_worker(&worker.address()?)?;
    /// println!("{}", peer.route(OperationKind::TagSend, 1 << 20, MemoryType::Host)?);
    /// # Ok::<(), ucx::Error>(())
    /// ```
    pub fn route(&self, kind: OperationKind, len: usize, memory_type: MemoryType) -> Result<Route> {
        let printout =
            self.inner.with(|state, _| state.error().map_or_else(|| Ok(state.printout()), Err))?;
        Ok(find_route(&printout, kind, len, memory_type))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = self.protocol.as_deref().unwrap_or("a protocol that UCX does not name");
        write!(f, "{protocol} over {:?}", self.transports)
    }
}

fn find_route(printout: &str, kind: OperationKind, len: usize, memory_type: MemoryType) -> Route {
    let row = table_row(printout, kind, len, memory_type);
    let protocol = match row {
        Some((protocol, _)) => Some(protocol),
        None => threshold_line(printout, kind, len).filter(|_| memory_type == MemoryType::Host),
    };
    let is_rma =
        matches!(kind, OperationKind::Put | OperationKind::Get) || protocol == Some("rndv");
    let lanes = parse_lanes(printout);
    let carrying = lanes.iter().filter(|lane| match row {
        Some((_, places)) => names(places, &lane.transport),
        None => is_rma && lane.rma_domain.is_some(),
    });
    let mut transports = Vec::new();
    for lane in carrying {
        if !transports.contains(&lane.transport) {
            transports.push(lane.transport.clone());
        }
    }
    // Whatever has no lane of its own travels in messages, whose lane is the first.
    if transports.is_empty() {
        transports.extend(lanes.first().map(|lane| lane.transport.clone()));
    }
    Route { transports, protocol: protocol.map(str::to_owned) }
}

/// Whether a cell such as `50% on tcp/eth10 and 50% on rc_mlx5/mlx5_0:1/path0` has this transport.
fn names(places: &str, transport: &Transport) -> bool {
    let name = format!("{transport:?}");
    places.split([' ', ',']).any(|place| place.split("/path").next() == Some(&name))
}

/// The protocol and its transports, from a table such as this one of UCX 1.16 and later:
///
/// ```text
/// # | tagged message by ucp_tag_send* from host memory  |
/// # |      0..8184 | eager short             | tcp/lo |
/// # |    256K..inf | (?) rendezvous zero-copy | tcp/lo |
/// ```
fn table_row(
    printout: &str,
    kind: OperationKind,
    len: usize,
    memory_type: MemoryType,
) -> Option<(&str, &str)> {
    let call = match kind {
        OperationKind::TagSend => "ucp_tag_send*",
        OperationKind::AmSend => "ucp_am_send*",
        OperationKind::StreamSend => "ucp_stream_send*",
        OperationKind::Put | OperationKind::Get => return None,
    };
    let memory = match memory_type {
        MemoryType::Host => "host",
        MemoryType::Cuda => "cuda",
        MemoryType::CudaManaged => "cuda-managed",
        MemoryType::Rocm => "rocm",
        MemoryType::RocmManaged => "rocm-managed",
        MemoryType::LevelZero => "ze-device",
        MemoryType::LevelZeroManaged => "ze-managed",
    };
    // A `Stream` writes through a generic datatype.
    let is_for_it = |source: &str| {
        let source = if kind == OperationKind::StreamSend {
            source.trim_start_matches("generic ")
        } else {
            source
        };
        source.split([' ', '/']).next() == Some(memory)
    };
    let title = format!("by {call} from ");
    let mut lines = printout.lines();
    lines.find(|line| line.split_once(&title).is_some_and(|(_, source)| is_for_it(source)))?;
    lines.take_while(|line| !line.contains(" by ucp_")).find_map(|line| {
        let [_, range, protocol, places, _] = Vec::from_iter(line.split('|').map(str::trim))[..]
        else {
            return None;
        };
        // Rows ascend, so only a range's end matters.
        (len <= size(range.rsplit("..").next()?)?)
            .then(|| (protocol.trim_start_matches("(?) "), places))
    })
}

/// Reads `8184`, `256K` or `inf`.
fn size(text: &str) -> Option<usize> {
    if text == "inf" {
        return Some(usize::MAX);
    }
    let unit = "KMGT".find(text.chars().last()?).map_or(0, |index| 10 * (index + 1));
    text.trim_end_matches(['K', 'M', 'G', 'T']).parse::<usize>().ok()?.checked_mul(1 << unit)
}

/// The protocol from a line of UCX's older protocols, in which each number starts the next range:
/// `#  tag_send: 0..<egr/short>..93..<egr/bcopy>..8256..<rndv>..(inf)`.
fn threshold_line(printout: &str, kind: OperationKind, len: usize) -> Option<&str> {
    let name = match kind {
        OperationKind::TagSend => " tag_send: ",
        OperationKind::AmSend => " am_send: ",
        OperationKind::StreamSend => " stream_send: ",
        OperationKind::Put => " put[",
        OperationKind::Get => " get[",
    };
    let ranges = printout.lines().find(|line| line.contains(name))?.rsplit(' ').next()?;
    let words =
        ranges.split("..").take_while(|word| !word.parse().is_ok_and(|start: usize| start > len));
    words.filter_map(|word| word.strip_prefix('<')?.strip_suffix('>')).last()
}

#[cfg(test)]
mod tests {
    use super::OperationKind::*;
    use super::*;

    const LANES: &str = "# lane[0]: 1:tcp/lo.0 md[0] -> md[0]/tcp/sysdev[255] am wireup\n\
                         # lane[1]: 2:rc_verbs/rxe0:1.0 md[1] -> md[1]/ib/sysdev[255] rma_bw#0\n";

    fn route(printout: &str, kind: OperationKind, len: usize) -> String {
        find_route(&format!("{LANES}{printout}"), kind, len, MemoryType::Host).to_string()
    }

    #[test]
    fn a_table_is_read_up_to_each_ranges_end() {
        let tables = "# | tagged message by ucp_tag_send*(multi) from host memory |\n\
                      # | 0..inf | another table | tcp/lo |\n\
                      # | tagged message by ucp_tag_send* from host memory |\n\
                      # | Range | Description | Config |\n\
                      # | 0 | eager short | tcp/lo |\n\
                      # | 1..8K | eager copy | tcp/lo |\n\
                      # | 8193..inf | (?) rendezvous | 50% on rc_verbs/rxe0:1 |\n";
        assert_eq!(route(tables, TagSend, 0), "eager short over [tcp/lo]");
        assert_eq!(route(tables, TagSend, 8192), "eager copy over [tcp/lo]");
        assert_eq!(route(tables, TagSend, 8193), "rendezvous over [rc_verbs/rxe0:1]");
        assert_eq!(
            route(tables, Put, 1),
            "a protocol that UCX does not name over [rc_verbs/rxe0:1]"
        );
    }

    #[test]
    fn a_device_is_not_taken_for_one_whose_name_begins_with_its_own() {
        let table = "# lane[2]: 3:rc_verbs/rxe0:10.0 md[1] -> md[1]/ib/sysdev[255] rma_bw#1\n\
                     # | tagged message by ucp_tag_send* from host memory |\n\
                     # | 0..inf | rendezvous | rc_verbs/rxe0:10/path0 |\n";
        assert_eq!(route(table, TagSend, 1), "rendezvous over [rc_verbs/rxe0:10]");
    }

    #[test]
    fn each_number_of_an_older_line_starts_a_range() {
        let line = "#   tag_send: 0..<egr/short>..93..<egr/bcopy>..8256..<rndv>..(inf)\n";
        assert_eq!(route(line, TagSend, 92), "egr/short over [tcp/lo]");
        assert_eq!(route(line, TagSend, 93), "egr/bcopy over [tcp/lo]");
        assert_eq!(route(line, TagSend, 1 << 30), "rndv over [rc_verbs/rxe0:1]");
    }
}
