//! Finds the memory of arrays and tensors.

use std::ffi::c_void;
use std::slice;

use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// `kDLCPU`, `kDLCUDAHost` and `kDLROCMHost`
const HOST_DEVICES: [i32; 3] = [1, 3, 11];

/// DLPack's `DLTensor`, with which a `DLManagedTensor` starts.
#[repr(C)]
struct DlTensor {
    data: *const c_void,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    _type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means contiguous.
    strides: *const i64,
    byte_offset: u64,
}

/// The address of an object that has the buffer protocol.
#[pyfunction]
pub(super) fn address_of(buffer: &Bound<'_, PyAny>) -> PyResult<usize> {
    Ok(PyUntypedBuffer::get(buffer)?.buf_ptr().addr())
}

/// The address, length and device of a DLPack capsule's tensor, if it is contiguous. The host has
/// no device. The capsule is not consumed, so it goes on owning the tensor.
#[pyfunction]
pub(super) fn read_dlpack(
    capsule: &Bound<'_, PyCapsule>,
) -> PyResult<Option<(u64, u64, Option<i32>)>> {
    let pointer = capsule.pointer_checked(Some(c"dltensor"))?;
    // SAFETY: a capsule of this name owns a `DLManagedTensor`.
    let tensor = unsafe { pointer.cast::<DlTensor>().as_ref() };
    let list = |first: *const i64| match usize::try_from(tensor.dimensions) {
        // SAFETY: shape and strides have an entry for each dimension.
        Ok(count) if !first.is_null() => unsafe { slice::from_raw_parts(first, count) },
        _ => &[],
    };
    let (shape, strides) = (list(tensor.shape), list(tensor.strides));
    let mut elements = 1i64;
    for (dimension, &size) in shape.iter().enumerate().rev() {
        if size > 1 && strides.get(dimension).is_some_and(|&stride| stride != elements) {
            return Ok(None);
        }
        elements = elements.saturating_mul(size);
    }
    let bits = (elements as u64).saturating_mul(u64::from(tensor.bits) * u64::from(tensor.lanes));
    let device = (!HOST_DEVICES.contains(&tensor.device_type)).then_some(tensor.device_id);
    let address = (tensor.data.addr() as u64).wrapping_add(tensor.byte_offset);
    Ok(Some((address, bits.div_ceil(8), device)))
}
