//! The pickle in which NIXL's Python API wraps a list. It is matched against one fixed shape,
//! never evaluated.

use super::field::Reader;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::{MAX_BLOB_BYTES, check_size};

pub const XFER_CLASS: &str = "nixlXferDList";
pub const REG_CLASS: &str = "nixlRegDList";

const PROTO: u8 = 0x80;
const FRAME: u8 = 0x95;
const MEMOIZE: u8 = 0x94;
const BINPUT: u8 = b'q';
const GLOBAL: u8 = b'c';
const SHORT_BINUNICODE: u8 = 0x8c;
const STACK_GLOBAL: u8 = 0x93;
const EMPTY_TUPLE: u8 = b')';
const NEWOBJ: u8 = 0x81;
const SHORT_BINBYTES: u8 = b'C';
const BINBYTES: u8 = b'B';
const BUILD: u8 = b'b';
const STOP: u8 = b'.';

/// Wraps `state` as an instance of `class` in the bindings of `package`.
pub fn wrap(package: &str, class: &str, state: &[u8]) -> Result<Vec<u8>> {
    if !is_nixl_package(package.as_bytes()) {
        let message = format!("{package:?} is not a NIXL package name, such as \"nixl_cu12\"");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    check_size("list", state.len() as u64, MAX_BLOB_BYTES)?;
    let global = format!("{package}._bindings\n{class}\n");
    let len = (state.len() as u32).to_le_bytes();
    let start = [EMPTY_TUPLE, NEWOBJ, BINBYTES];
    Ok([&[PROTO, 3, GLOBAL], global.as_bytes(), &start, &len, state, &[BUILD, STOP]].concat())
}

/// The state of a pickled `class`. Bytes that are no pickle are returned as they are.
pub fn unwrap<'a>(class: &str, bytes: &'a [u8]) -> Result<&'a [u8]> {
    if bytes.first() != Some(&PROTO) {
        return Ok(bytes);
    }
    let mut reader = Reader::new("pickle", bytes);
    reader.take(2)?;
    let (module, name) = match opcode(&mut reader, &[GLOBAL, SHORT_BINUNICODE])? {
        GLOBAL => (line(&mut reader)?, line(&mut reader)?),
        _ => {
            let module = short(&mut reader)?;
            opcode(&mut reader, &[SHORT_BINUNICODE])?;
            let name = short(&mut reader)?;
            opcode(&mut reader, &[STACK_GLOBAL])?;
            (module, name)
        }
    };
    if name != class.as_bytes() || !module.strip_suffix(b"._bindings").is_some_and(is_nixl_package)
    {
        let (module, name) = (module.escape_ascii(), name.escape_ascii());
        return Err(reader.malformed(format_args!("holds a {module}.{name}, not NIXL's {class}")));
    }
    opcode(&mut reader, &[EMPTY_TUPLE])?;
    opcode(&mut reader, &[NEWOBJ])?;
    let state = match opcode(&mut reader, &[SHORT_BINBYTES, BINBYTES])? {
        SHORT_BINBYTES => short(&mut reader)?,
        _ => {
            let len = reader.u32()?;
            reader.take(len as usize)?
        }
    };
    opcode(&mut reader, &[BUILD])?;
    opcode(&mut reader, &[STOP])?;
    reader.finish()?;
    Ok(state)
}

fn is_nixl_package(name: &[u8]) -> bool {
    name.starts_with(b"nixl") && name.iter().all(|&c| c.is_ascii_alphanumeric() || c == b'_')
}

/// The next opcode with a meaning, which must be one of `allowed`.
fn opcode(reader: &mut Reader, allowed: &[u8]) -> Result<u8> {
    loop {
        let argument_bytes = match reader.u8()? {
            FRAME => 8,
            BINPUT => 1,
            MEMOIZE => 0,
            code if allowed.contains(&code) => return Ok(code),
            code => {
                let problem = format!("is not a NIXL list: opcode {code:#04x} is out of place");
                return Err(reader.malformed(problem));
            }
        };
        reader.take(argument_bytes)?;
    }
}

fn short<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    let len = reader.u8()?;
    reader.take(len.into())
}

/// A name ended by a newline. Like [`short`], it has at most 255 bytes.
fn line<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    let Some(len) = reader.rest().iter().take(256).position(|&byte| byte == b'\n') else {
        return Err(reader.malformed("is truncated in a class name"));
    };
    Ok(&reader.take(len + 1)?[..len])
}
