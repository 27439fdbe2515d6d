//! What crosses between C and Rust: statuses, pointers, strings and buffers.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use ucx_nixl::Status;

/// Every status of the C API but success.
#[derive(Clone, Copy)]
pub enum Code {
    InProgress = 1,
    InvalidParam = -1,
    Backend = -2,
    InvalidState = -3,
    NoTelemetry = -5,
    NotFound = -6,
}

pub type Outcome<T = ()> = Result<T, Code>;

impl From<ucx_nixl::Error> for Code {
    /// A status cannot carry the cause, so this logs it.
    fn from(error: ucx_nixl::Error) -> Code {
        tracing::error!("{error}");
        match error.status() {
            Status::InvalidParam => Code::InvalidParam,
            Status::NotFound => Code::NotFound,
            Status::NoTelemetry => Code::NoTelemetry,
            _ => Code::Backend,
        }
    }
}

/// For the calls in which NIXL's wrapper gives one status, whatever the cause.
pub fn as_backend_error(error: ucx_nixl::Error) -> Code {
    let _logged = Code::from(error);
    Code::Backend
}

pub fn status_of(body: impl FnOnce() -> Outcome) -> c_int {
    let outcome = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Code::Backend));
    outcome.map_or_else(|code| code as c_int, |()| 0)
}

/// Defines C functions from bodies that take [`Argument`]s and may use `?`.
macro_rules! export {
    ($($(#[$attribute:meta])* fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(export_name = concat!("nixl_capi_", stringify!($name)))]
        unsafe extern "C" fn $name($($parameter: <$type as $crate::boundary::Argument>::Raw),*) -> std::ffi::c_int {
            $crate::boundary::status_of(|| {
                let ($($parameter,)*): ($($type,)*) =
                    // SAFETY: NIXL's header asks the same of the caller as `from_c` does.
                    unsafe { ($($crate::boundary::Argument::from_c($parameter)?,)*) };
                $body;
                Ok(())
            })
        }
    )*};
}
pub(crate) use export;

/// A parameter, as a body sees it.
pub trait Argument: Sized {
    /// The C type.
    type Raw;

    /// A null pointer is `InvalidParam`, unless `Self` can stand for one, as an `Option` can.
    ///
    /// # Safety
    ///
    /// Any other pointer must be valid as a `Self` until the call returns.
    unsafe fn from_c(raw: Self::Raw) -> Outcome<Self>;
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl Argument for $type {
            type Raw = $type;
            unsafe fn from_c(raw: $type) -> Outcome<$type> {
                Ok(raw)
            }
        }
    )*};
}
plain!(bool, u16, u32, i32, u64, usize);

impl<T> Argument for Option<&T> {
    type Raw = *const T;
    unsafe fn from_c(raw: *const T) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        Ok(unsafe { raw.as_ref() })
    }
}

impl<T> Argument for &T {
    type Raw = *const T;
    unsafe fn from_c(raw: *const T) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        unsafe { raw.as_ref() }.ok_or(Code::InvalidParam)
    }
}

impl<T> Argument for &mut T {
    type Raw = *mut T;
    unsafe fn from_c(raw: *mut T) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        unsafe { raw.as_mut() }.ok_or(Code::InvalidParam)
    }
}

/// A handle that the call takes over and frees.
impl<T> Argument for Box<T> {
    type Raw = *mut T;
    unsafe fn from_c(raw: *mut T) -> Outcome<Self> {
        // SAFETY: by the caller's promise it came from `Out::hand_over`, and is not used again.
        unsafe { <&mut T>::from_c(raw).map(|_| Box::from_raw(raw)) }
    }
}

/// A C string. `nixl-sys` before 1.1 passes one name without its terminator, so the bytes may not
/// be UTF-8.
pub type Text<'a> = Cow<'a, str>;

impl Argument for Option<Text<'_>> {
    type Raw = *const c_char;
    unsafe fn from_c(raw: *const c_char) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        Ok((!raw.is_null()).then(|| unsafe { CStr::from_ptr(raw) }.to_string_lossy()))
    }
}

impl Argument for Text<'_> {
    type Raw = *const c_char;
    unsafe fn from_c(raw: *const c_char) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        unsafe { Option::<Text>::from_c(raw) }?.ok_or(Code::InvalidParam)
    }
}

/// The start of an array, whose length is another parameter.
pub struct Array<T>(*const T);

impl<T> Argument for Array<T> {
    type Raw = *const T;
    unsafe fn from_c(raw: *const T) -> Outcome<Self> {
        Ok(Array(raw))
    }
}

impl<T> Array<T> {
    /// # Safety
    ///
    /// `len` must be the length that the C caller gave for it.
    pub unsafe fn with_len(&self, len: usize) -> Outcome<&[T]> {
        match len {
            0 => Ok(&[]),
            _ if self.0.is_null() || len > isize::MAX as usize / size_of::<T>() => {
                Err(Code::InvalidParam)
            }
            // SAFETY: the C caller promises that many items for the time of its call.
            _ => Ok(unsafe { slice::from_raw_parts(self.0, len) }),
        }
    }
}

/// The place for a result.
pub struct Out<'a, T>(&'a mut MaybeUninit<T>);

impl<T> Argument for Out<'_, T> {
    type Raw = *mut T;
    unsafe fn from_c(raw: *mut T) -> Outcome<Self> {
        // SAFETY: the caller's promise.
        unsafe { Argument::from_c(raw.cast::<MaybeUninit<T>>()) }.map(Out)
    }
}

impl<T> Out<'_, T> {
    pub fn set(self, value: T) {
        self.0.write(value);
    }
}

impl<T> Out<'_, *mut T> {
    /// Gives the caller a new handle.
    pub fn hand_over(self, value: T) {
        self.set(Box::into_raw(Box::new(value)));
    }
}

impl Out<'_, *mut u8> {
    /// Gives the caller a copy, which it releases with libc's `free`. An empty one is null.
    pub fn copy(self, bytes: &[u8]) -> Outcome {
        let mut copy = ptr::null_mut::<u8>();
        if !bytes.is_empty() {
            // SAFETY: the new allocation has room for the bytes.
            unsafe {
                copy = ptr::NonNull::new(libc::malloc(bytes.len()))
                    .ok_or(Code::Backend)?
                    .as_ptr()
                    .cast();
                copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
        }
        self.set(copy);
        Ok(())
    }
}

/// C `text` up to its first zero byte, which is all that C sees. Only a peer's name can have one.
pub fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

pub fn at<T>(items: &[T], index: usize) -> Outcome<&T> {
    items.get(index).ok_or(Code::InvalidParam)
}
