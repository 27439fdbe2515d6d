//! The `window` transport as a plug-in.
