//! Destructors that let other Python threads run.

use pyo3::Python;

/// Drops its content without the GIL, since that can wait for a peer.
#[derive(Debug)]
pub struct Unlocked<T: Send>(Option<T>);

impl<T: Send> Unlocked<T> {
    pub fn new(value: T) -> Self {
        Unlocked(Some(value))
    }
}

impl<T: Send> std::ops::Deref for Unlocked<T> {
    type Target = T;
    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the destructor takes it")
    }
}

impl<T: Send> Drop for Unlocked<T> {
    fn drop(&mut self) {
        // While the interpreter ends, there is no other thread to release the GIL for. The closure
        // is then dropped without being run, and the value with it.
        let value = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(value)));
    }
}
