//! Any owner of bytes as a buffer: a mapped file, an Arrow buffer, a struct of the user's.
//!
//! Nothing is known of how such an owner behaves. So it is moved to the heap, asked for its bytes
//! once, and not touched again until it is dropped or handed back. For that time the borrow that
//! it gave stays valid, whatever its code does.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{any, fmt};

use bytemuck::{NoUninit, Pod};

use super::{Buffer, BufferMut};

/// Lets any owner of bytes be sent with no copy. [`OwnedMut`] also receives.
///
/// ```
/// # use std::sync::Arc;
/// # use ucx::Owned;
/// # let worker = ucx::Context::builder().net_devices("lo").build()?.worker()?;
/// # let peer = worker.connect_worker(&worker.address()?)?;
/// peer.tag_send(1, Owned::new(*b"any AsRef<[u8]>")).wait()?;
///
/// struct Batch {
///     prices: Vec<f64>,
/// }
/// let batch = Arc::new(Batch { prices: vec![9.5, 3.0] });
/// peer.tag_send(2, Owned::view(batch.clone(), |batch| &batch.prices[..])).wait()?;
/// assert_eq!(worker.tag_recv_vec(2).wait()?.len, 16);
/// # Ok::<(), ucx::Error>(())
/// ```
pub struct Owned<O> {
    /// Not a `Box`, since moving one claims that nothing else points into it.
    owner: NonNull<O>,
    bytes: NonNull<[u8]>,
}

// SAFETY: it stands for a `Box<O>` and a borrowed byte slice, which is `Send`.
unsafe impl<O: Send> Send for Owned<O> {}
// SAFETY: a shared reference reaches only the bytes, and never the owner.
unsafe impl<O> Sync for Owned<O> {}

impl<O: 'static> Owned<O> {
    /// The bytes of `owner`.
    pub fn new(owner: O) -> Self
    where
        O: AsRef<[u8]>,
    {
        Owned::view(owner, |owner| owner.as_ref())
    }

    /// The values that `pick` finds in `owner`, as their bytes.
    pub fn view<T: NoUninit>(owner: O, pick: impl FnOnce(&O) -> &[T]) -> Self {
        Owned::borrowing(owner, |owner| bytemuck::cast_slice(pick(owner)).into())
    }

    fn borrowing(owner: O, borrow: impl FnOnce(&mut O) -> NonNull<[u8]>) -> Self {
        let owner = NonNull::from(Box::leak(Box::new(owner)));
        // Made first, so that the owner is dropped if `borrow` panics.
        let mut owned = Owned { owner, bytes: NonNull::from(&[][..]) };
        // SAFETY: the owner was just boxed, and this is the only borrow of it.
        owned.bytes = borrow(unsafe { owned.owner.as_mut() });
        owned
    }

    /// The owner.
    pub fn into_inner(self) -> O {
        // SAFETY: it came from a box, and `self` is not dropped, so it is taken back once.
        *unsafe { Box::from_raw(ManuallyDrop::new(self).owner.as_ptr()) }
    }
}

impl<O> Drop for Owned<O> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the borrow of its bytes ends here.
        drop(unsafe { Box::from_raw(self.owner.as_ptr()) });
    }
}

impl<O> Deref for Owned<O> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the borrow lasts as long as `self`; see the module's introduction.
        unsafe { self.bytes.as_ref() }
    }
}

impl<O> AsRef<[u8]> for Owned<O> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<O> fmt::Debug for Owned<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Owned({} bytes of {})", self.len(), any::type_name::<O>())
    }
}

// SAFETY: the bytes are a borrow of an owner that never moves and is not used meanwhile.
unsafe impl<O: Send + 'static> Buffer for Owned<O> {
    #[inline]
    fn contents(&self) -> *const [u8] {
        self.bytes.as_ptr()
    }
}

/// Lets any owner of writable bytes be sent, or received into, with no copy. Its length is fixed,
/// so a shorter message fills only its start.
///
/// ```
/// # use ucx::OwnedMut;
/// # let worker = ucx::Context::builder().net_devices("lo").build()?.worker()?;
/// # let peer = worker.connect_worker(&worker.address()?)?;
/// peer.tag_send(1, "four").wait()?;
/// let received = worker.tag_recv(1, OwnedMut::new([0u8; 6])).wait()?;
/// assert_eq!(&received.buffer.into_inner(), b"four\0\0");
/// # Ok::<(), ucx::Error>(())
/// ```
pub struct OwnedMut<O>(Owned<O>);

impl<O: 'static> OwnedMut<O> {
    /// The bytes of `owner`.
    pub fn new(owner: O) -> Self
    where
        O: AsMut<[u8]>,
    {
        OwnedMut::view(owner, |owner| owner.as_mut())
    }

    /// The values that `pick` finds in `owner`, as their bytes.
    pub fn view<T: Pod>(owner: O, pick: impl FnOnce(&mut O) -> &mut [T]) -> Self {
        OwnedMut(Owned::borrowing(owner, |owner| bytemuck::cast_slice_mut(pick(owner)).into()))
    }

    /// The owner.
    pub fn into_inner(self) -> O {
        self.0.into_inner()
    }
}

impl<O> Deref for OwnedMut<O> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<O> DerefMut for OwnedMut<O> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are an exclusive borrow that lasts as long as `self`.
        unsafe { self.0.bytes.as_mut() }
    }
}

impl<O> AsRef<[u8]> for OwnedMut<O> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<O> AsMut<[u8]> for OwnedMut<O> {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl<O> fmt::Debug for OwnedMut<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OwnedMut({} bytes of {})", self.len(), any::type_name::<O>())
    }
}

// SAFETY: as for `Owned`.
unsafe impl<O: Send + 'static> Buffer for OwnedMut<O> {
    #[inline]
    fn contents(&self) -> *const [u8] {
        self.0.contents()
    }
}

// SAFETY: the bytes are an exclusive borrow of `Pod` values, which any bytes make.
unsafe impl<O: Send + 'static> BufferMut for OwnedMut<O> {
    #[inline]
    fn space(&mut self) -> *mut [u8] {
        self.0.bytes.as_ptr()
    }
}
