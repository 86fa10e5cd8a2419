//! Handles, which free themselves, and what they report.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lanebench_engine::GpuStream;
use pyo3::prelude::*;

use super::arguments::Message;
use super::calls::Guarded;
use crate::agent::{self, ListHandle, StreamOrder, TransferHandle};

/// One side of many transfers, from `prep_xfer_dlist`.
#[pyclass(frozen, module = "lanebench._core", name = "nixl_prepped_dlist_handle")]
pub(super) struct List(pub(super) Guarded<ListHandle>);

#[pymethods]
impl List {
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.0.clean_up(py, |list| {
            list.release();
            Ok(())
        })
    }
}

impl Drop for List {
    fn drop(&mut self) {
        Python::try_attach(|py| self.release(py));
    }
}

/// A transfer that can be posted any number of times.
#[pyclass(frozen, module = "lanebench._core", name = "nixl_xfer_handle")]
pub(super) struct Transfer {
    handle: Guarded<TransferHandle>,
    /// Spares a released handle the lock when it is collected.
    released: AtomicBool,
}

impl Transfer {
    pub(super) fn new(handle: TransferHandle) -> Self {
        Self { handle: Guarded::new(handle), released: AtomicBool::new(false) }
    }
}

#[pymethods]
impl Transfer {
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.clean_up(py, TransferHandle::release)?;
        self.released.store(true, Ordering::Relaxed);
        Ok(())
    }

    #[pyo3(name = "_post")]
    fn post(&self, py: Python<'_>, notification: Message) -> PyResult<bool> {
        let notification = notification.bytes();
        self.handle.call(py, |handle| handle.post(notification, StreamOrder::default()))
    }

    /// `stream` is a device, such as `cuda:0`, and the vendor's handle.
    #[pyo3(name = "_post_in_order")]
    fn post_in_order(
        &self,
        py: Python<'_>,
        notification: Message,
        stream: Option<(String, usize)>,
        hold: bool,
    ) -> PyResult<bool> {
        let notification = notification.bytes();
        self.handle.call(py, |handle| {
            // SAFETY: the package passes only the handle of a stream object, which outlives the call.
            let wrap = |(gpu, raw): (String, _)| unsafe { GpuStream::from_raw(gpu.parse()?, raw) };
            handle.post(notification, StreamOrder { stream: stream.map(wrap).transpose()?, hold })
        })
    }

    #[pyo3(name = "_poll")]
    fn poll(&self, py: Python<'_>) -> PyResult<bool> {
        self.handle.call(py, TransferHandle::poll)
    }

    #[pyo3(name = "_route")]
    fn route(&self, py: Python<'_>) -> PyResult<Route> {
        self.handle.call(py, TransferHandle::route).map(Route::from)
    }

    #[pyo3(name = "_telemetry")]
    fn telemetry(&self, py: Python<'_>) -> PyResult<Telemetry> {
        self.handle.call(py, TransferHandle::telemetry).map(Telemetry::from)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let abandon = |handle: &TransferHandle| {
            handle.abandon();
            Ok(())
        };
        if !*self.released.get_mut() {
            Python::try_attach(|py| self.handle.clean_up(py, abandon));
        }
    }
}

/// Of a transfer's latest post. Times are in microseconds.
#[pyclass(frozen, get_all, module = "lanebench._core", name = "nixlXferTelemetry")]
#[pyo3(rename_all = "camelCase")]
pub(super) struct Telemetry {
    start_time: u64,
    post_duration: u64,
    xfer_duration: u64,
    total_bytes: usize,
    desc_count: usize,
}

impl From<agent::Telemetry> for Telemetry {
    fn from(it: agent::Telemetry) -> Self {
        // Rounded up, since callers divide by them.
        let microseconds = |time: Duration| (time.as_nanos() as u64).div_ceil(1000).max(1);
        Self {
            start_time: microseconds(it.began),
            post_duration: microseconds(it.posting),
            xfer_duration: microseconds(it.moving),
            total_bytes: it.bytes,
            desc_count: it.descriptors,
        }
    }
}

/// The way that bytes take, and why.
#[pyclass(frozen, get_all, module = "lanebench._core")]
pub(super) struct Route {
    name: String,
    staged: bool,
    reason: String,
}

#[pymethods]
impl Route {
    fn __repr__(&self) -> String {
        format!("{} ({})", self.name, self.reason)
    }
}

impl From<lanebench_engine::Route> for Route {
    fn from(route: lanebench_engine::Route) -> Self {
        Self { name: route.name, staged: route.staged, reason: route.reason }
    }
}
