//! NVIDIA GPUs, through the driver API.
pub(super) fn open() -> super::Provider {
    super::Provider::discover::<super::host::Host>(|_| Ok(Vec::new()))
}
