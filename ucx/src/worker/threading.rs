//! The two ways to own a worker.

use std::fmt::Debug;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use super::Owner;

/// Whether a [`Worker`](crate::Worker) and its objects stay on one thread: [`Local`] or
/// [`Shared`]. Code that is generic over this trait serves both.
pub trait Threading: Sharing {}

/// Objects that stay on the thread that made them. They use no lock and no atomic operation.
#[derive(Clone, Copy, Debug)]
pub enum Local {}

/// Objects that are `Send + Sync`. Each call locks the worker and runs on the caller's thread,
/// and a progress thread drives the worker while no caller does.
#[derive(Clone, Copy, Debug)]
pub enum Shared {}

impl Threading for Local {}
impl Threading for Shared {}

/// Seals [`Threading`].
pub trait Sharing: Copy + Debug + Send + Sync + Unpin + 'static {
    #[doc(hidden)]
    const SHARED: bool;
    #[doc(hidden)]
    type Handle: Clone + Deref<Target = Owner> + Unpin;
    #[doc(hidden)]
    fn share(owner: Owner) -> Self::Handle;
}

impl Sharing for Local {
    const SHARED: bool = false;
    type Handle = Rc<Owner>;

    fn share(owner: Owner) -> Rc<Owner> {
        Rc::new(owner)
    }
}

impl Sharing for Shared {
    const SHARED: bool = true;
    type Handle = Arc<Owner>;

    fn share(owner: Owner) -> Arc<Owner> {
        Arc::new(owner)
    }
}
