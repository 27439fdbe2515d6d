//! Holds a value of any type only to drop it later. Small ones need no allocation.

use std::mem::MaybeUninit;

const ROOM_WORDS: usize = 6;
type Room = [MaybeUninit<usize>; ROOM_WORDS];

pub(crate) struct Parked {
    room: Room,
    drop_value: unsafe fn(*mut Room),
}

impl Parked {
    pub(crate) fn new<T: Send + 'static>(value: T) -> Parked {
        if fits::<T>() { Parked::in_place(value) } else { Parked::in_place(Box::new(value)) }
    }

    fn in_place<T>(value: T) -> Parked {
        /// # Safety
        ///
        /// `room` must hold a `T`, which is not used again.
        unsafe fn drop_value<T>(room: *mut Room) {
            // SAFETY: the caller's promise.
            unsafe { room.cast::<T>().drop_in_place() }
        }
        assert!(fits::<T>());
        let mut room: Room = [MaybeUninit::uninit(); ROOM_WORDS];
        // SAFETY: the room is large and aligned enough for a `T`.
        unsafe { room.as_mut_ptr().cast::<T>().write(value) };
        Parked { room, drop_value: drop_value::<T> }
    }
}

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Room>() && align_of::<T>() <= align_of::<Room>()
}

impl Drop for Parked {
    fn drop(&mut self) {
        // SAFETY: `in_place` paired the function with the type that it put into the room.
        unsafe { (self.drop_value)(&mut self.room) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::Parked;

    #[test]
    fn values_of_any_size_are_dropped_once() {
        let count = Arc::new(());
        let parked = [Parked::new(count.clone()), Parked::new((count.clone(), [0u128; 9]))];
        assert_eq!(Arc::strong_count(&count), 3);
        drop(parked);
        assert_eq!(Arc::strong_count(&count), 1);
    }
}
