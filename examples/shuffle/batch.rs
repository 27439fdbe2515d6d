//! A batch of rows as three typed columns, which travel as one message.

use std::io;

use ucx::mesh::Incoming;
use ucx::{Buffer, BufferMut, Shared, Typed};

/// The size of the table, which any process can make up again.
#[derive(Clone, Copy)]
pub struct Job {
    pub nodes: u64,
    /// The rows of a batch, on average.
    pub rows: u32,
}

/// What a reader must know before it can make room for the columns.
#[derive(Clone, Copy)]
pub struct Header {
    pub number: u32,
    pub rows: u32,
}

pub struct Batch {
    keys: Typed<u64>,
    prices: Typed<f32>,
    quantities: Typed<u32>,
}

impl Header {
    pub fn to_bytes(self) -> Vec<u8> {
        [self.number.to_le_bytes(), self.rows.to_le_bytes()].concat()
    }

    pub fn parse(bytes: &[u8]) -> io::Result<Header> {
        let (&[number, rows], []) = bytes.as_chunks() else {
            return Err(io::Error::other("a message's header is not that of a batch"));
        };
        Ok(Header { number: u32::from_le_bytes(number), rows: u32::from_le_bytes(rows) })
    }
}

impl Job {
    /// Scans piece `number` of the part of the table at `source`, for the rows that `owner` owns.
    pub fn batch(self, source: u64, number: u32, owner: u64) -> Batch {
        let piece = mix(source << 32 | u64::from(number));
        let scanned = (0..u64::from(self.rows) * self.nodes).map(|row| mix(piece ^ row));
        let keys = Vec::from_iter(scanned.filter(|key| key % self.nodes + 1 == owner));
        Batch {
            prices: Typed::new(keys.iter().map(|key| (key >> 48) as f32 / 100.0).collect()),
            quantities: Typed::new(keys.iter().map(|key| (key >> 20) as u32 % 1000).collect()),
            keys: Typed::new(keys),
        }
    }
}

impl Batch {
    pub fn header(&self, number: u32) -> Header {
        Header { number, rows: self.keys.len() as u32 }
    }

    /// The columns themselves: boxing moves only their pointers.
    pub fn into_buffers(self) -> Vec<Box<dyn Buffer>> {
        vec![Box::new(self.keys), Box::new(self.prices), Box::new(self.quantities)]
    }

    /// Splits a message of `rows` rows over new columns.
    pub async fn receive(message: &mut Incoming<Shared>, rows: u32) -> ucx::Result<Batch> {
        let rows = rows as usize;
        let columns: Vec<Box<dyn BufferMut>> = vec![
            Box::new(Typed::<u64>::with_capacity(rows)),
            Box::new(Typed::<f32>::with_capacity(rows)),
            Box::new(Typed::<u32>::with_capacity(rows)),
        ];
        let mut filled = message.recv_vectored(columns).await?.into_iter();
        Ok(Batch {
            keys: unbox(filled.next()),
            prices: unbox(filled.next()),
            quantities: unbox(filled.next()),
        })
    }

    /// Depends on every value, and on which of them share a row.
    pub fn checksum(&self) -> u64 {
        let rows = self.keys.iter().zip(self.prices.iter()).zip(self.quantities.iter());
        rows.fold(0, |sum, ((key, price), &quantity)| {
            sum.wrapping_add(mix(key ^ u64::from(price.to_bits()) << 32 ^ u64::from(quantity)))
        })
    }
}

fn unbox<B: Buffer>(column: Option<Box<dyn BufferMut>>) -> B {
    column.and_then(|boxed| boxed.downcast().ok()).expect("buffers come back as they were given")
}

/// Scrambles a number.
fn mix(number: u64) -> u64 {
    let product = number.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (product ^ product >> 29).wrapping_mul(0xD6E8_FEB8_6659_FD93).rotate_left(31)
}
