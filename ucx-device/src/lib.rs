//! ucx-device.
