//! Mesh frames, and what a node does about any sequence of them.

#![no_main]

#[path = "../../ucx/src/mesh"]
#[allow(dead_code)]
mod mesh {
    pub mod frame;
    pub mod machine;
}
mod node;

use mesh::frame::{FRAME_LEN, Frame};
use node::Node;

/// In the input, a byte with this value begins a frame. Any other is an event at the node.
const FRAME_VERSION: u8 = 1;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    decode(bytes);
    if let Ok((frame, header)) = Frame::decode_with_header(bytes) {
        assert_eq!([&frame.encode()[..], header].concat(), bytes);
        assert!(header.is_empty() || matches!(frame, Frame::Numbered { .. }));
    }
    // Which of the two nodes has the lower id decides who yields when both dial.
    for (id, peer) in [(1, 2), (2, 1)] {
        let (mut node, mut rest) = (Node::new(id, peer), bytes);
        while let Some(&first) = rest.first() {
            let len = if first == FRAME_VERSION { FRAME_LEN.min(rest.len()) } else { 1 };
            let step = rest.split_off(..len).unwrap();
            if first == FRAME_VERSION { node.hear(decode(step)) } else { node.undergo(first) }
        }
        node.finish();
    }
});

fn decode(bytes: &[u8]) -> Option<Frame> {
    Frame::decode(bytes).ok().inspect(|frame| assert_eq!(frame.encode(), bytes))
}
