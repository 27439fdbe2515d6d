//! The buffer sizes that two peers must share. UCX takes its peer's to be its own, and writes past
//! the end of a smaller one.

/// Starts the encoded form, which follows other bytes that earlier peers take for the whole.
const MARK: [u8; 2] = *b"sz";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SegmentSizes {
    /// `TCP_RX_SEG_SIZE`, which also bounds what a lane sends.
    tcp: u32,
    /// A checksum of the sizes of shared memory's buffers and queues, or 0 if none was changed.
    shared_memory: u32,
}

impl SegmentSizes {
    pub(crate) const ENCODED_LEN: usize = 10;

    /// `chosen` gives a setting's value, if it has one.
    pub(crate) fn new(chosen: impl Fn(&str) -> Option<usize>) -> SegmentSizes {
        const USUAL: [(&str, usize); 3] =
            [("SEG_SIZE", 8256), ("FIFO_SIZE", 256), ("FIFO_ELEM_SIZE", 128)];
        let mut changes = String::new();
        for (transport, (name, usual)) in
            ["SYSV", "POSIX"].iter().flat_map(|it| USUAL.map(|size| (it, size)))
        {
            let value =
                chosen(&format!("{transport}_{name}")).or_else(|| chosen(&format!("MM_{name}")));
            if let Some(value) = value.filter(|&value| value != usual) {
                changes += &format!("{transport}_{name}={value};");
            }
        }
        SegmentSizes {
            tcp: chosen("TCP_RX_SEG_SIZE").unwrap_or(64 << 10) as u32,
            shared_memory: crc32fast::hash(changes.as_bytes()),
        }
    }

    pub(crate) fn encode(self) -> Vec<u8> {
        [&MARK[..], &self.tcp.to_le_bytes(), &self.shared_memory.to_le_bytes()].concat()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<SegmentSizes> {
        let &[tcp, shared_memory, ..] = bytes.strip_prefix(&MARK)?.as_chunks().0 else {
            return None;
        };
        Some(SegmentSizes {
            tcp: u32::from_le_bytes(tcp),
            shared_memory: u32::from_le_bytes(shared_memory),
        })
    }

    /// The settings in which the two differ, if an endpoint that `uses` some transports depends on them.
    pub(crate) fn conflict(
        self,
        other: SegmentSizes,
        uses: impl Fn(&[&str]) -> bool,
    ) -> Option<&'static str> {
        if self.shared_memory != other.shared_memory && uses(&["sysv", "posix"]) {
            Some("MM_SEG_SIZE, MM_FIFO_SIZE or MM_FIFO_ELEM_SIZE")
        } else {
            (self.tcp != other.tcp && uses(&["tcp"])).then_some("TCP_RX_SEG_SIZE")
        }
    }
}
