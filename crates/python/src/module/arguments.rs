//! Reads indices, lists and messages. All is copied, since another thread may change the original
//! as soon as the GIL is released.

use lanebench_engine::Op;
use pyo3::buffer::{Element, PyBuffer, PyUntypedBuffer};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyList;

use crate::agent::{Extent, Kind, Strided, bail, failure};

/// A notification, which NIXL also takes as text.
pub(super) enum Message {
    Bytes(PyBackedBytes),
    Text(PyBackedStr),
}

impl Message {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }
}

impl FromPyObject<'_, '_> for Message {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match object.extract() {
            Ok(bytes) => Ok(Self::Bytes(bytes)),
            Err(_) if object.is_instance_of::<pyo3::types::PyString>() => {
                object.extract().map(Self::Text)
            }
            Err(_) => Err(PyTypeError::new_err("a notification is bytes or a string")),
        }
    }
}

pub(super) fn op(write: bool) -> Op {
    if write { Op::Write } else { Op::Read }
}

/// Any sequence of integers. A contiguous array of 32 or 64 bits is read in one go.
pub(super) fn indices(object: &Bound<'_, PyAny>) -> PyResult<Vec<u32>> {
    if !object.is_instance_of::<PyList>()
        && let Ok(array) = PyUntypedBuffer::get(object)
        && array.dimensions() == 1
        && let Some(indices) = narrowed::<i64>(&array, |index| index as u64)
            .or_else(|| narrowed::<i32>(&array, |index| index as u64))
            .or_else(|| narrowed::<u64>(&array, |index| index))
            .or_else(|| narrowed::<u32>(&array, u64::from))
    {
        return Ok(indices);
    }
    let index = |item: PyResult<Bound<'_, PyAny>>| {
        let index: i64 = item?.extract()?;
        Ok(u32::try_from(index).map_err(|_| failure!(InvalidParam, "{index} is not an index"))?)
    };
    object.try_iter()?.map(index).collect()
}

/// `None` unless `array` is a plain run of `T`, all of which fit.
fn narrowed<T: Element>(array: &PyUntypedBuffer, widen: impl Fn(T) -> u64) -> Option<Vec<u32>> {
    // pyo3 takes a big-endian format for the machine's own.
    if matches!(array.format().to_bytes().first(), Some(b'>' | b'!')) {
        return None;
    }
    // SAFETY: the buffer keeps its memory, and this thread holds the GIL throughout.
    let items = unsafe { array.as_typed::<T>().ok()?.as_slice_ptr()?.as_ref() };
    // This loop is vectorised, which a `collect` whose closure gathers the bits was not.
    let (mut indices, mut all_bits) = (vec![0; items.len()], 0);
    for (index, &item) in indices.iter_mut().zip(items) {
        all_bits |= widen(item);
        *index = widen(item) as u32;
    }
    (all_bits >> 32 == 0).then_some(indices)
}

/// A list as the Python package holds it: NIXL's number for its kind of memory, and its rows of
/// 64-bit words, laid end to end.
pub(super) struct Table {
    kind: Kind,
    words: Vec<u64>,
}

impl FromPyObject<'_, '_> for Table {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (kind, words): (u8, Bound<'_, PyAny>) = object.extract()?;
        let kind = match kind {
            0 => Kind::Dram,
            1 => Kind::Vram,
            4 => Kind::File,
            _ => bail!(NotSupported, "lanebench moves DRAM, VRAM and FILE, not blocks or objects"),
        };
        // The buffer of an empty array is not aligned.
        if words.is_empty()? {
            return Ok(Self { kind, words: Vec::new() });
        }
        Ok(Self { kind, words: PyBuffer::get(&words)?.to_vec(object.py())? })
    }
}

impl Table {
    /// From rows of address, length and device.
    pub(super) fn extents(&self) -> Vec<Extent> {
        self.words.as_chunks().0.iter().map(|&row| self.extent(row)).collect()
    }

    /// From rows as above, which may be followed by stride and count.
    pub(super) fn rows(&self, strided: bool) -> Vec<Strided> {
        if !strided {
            let single = |first| Strided { first, stride: 0, count: 1 };
            return self.words.as_chunks().0.iter().map(|&row| single(self.extent(row))).collect();
        }
        let row = |&[address, len, device, stride, count]: &[u64; 5]| Strided {
            first: self.extent([address, len, device]),
            stride: stride as usize,
            count: count as usize,
        };
        self.words.as_chunks().0.iter().map(row).collect()
    }

    fn extent(&self, [address, len, device]: [u64; 3]) -> Extent {
        Extent { kind: self.kind, device, address: address as usize, len: len as usize }
    }
}
