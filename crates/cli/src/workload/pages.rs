//! A ring's requests as a server has them: lists of page numbers.

use std::ops::Range;

use lanebench_engine::Descriptor;

/// Pages that lie back to back, at the same place in both slices of a stream.
#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub(crate) page: usize,
    /// Counted from the start of a slice.
    pub(crate) bytes: Range<usize>,
}

impl Tensor {
    pub(crate) fn pages(&self) -> usize {
        self.bytes.len() / self.page
    }
}

/// Pages are numbered through the tensors in turn.
pub(super) struct Numbered {
    pub(super) tensors: Vec<Tensor>,
    /// For each descriptor.
    pub(super) local: Vec<u32>,
    pub(super) remote: Vec<u32>,
}

impl Numbered {
    /// `None` unless each descriptor is a whole page on both sides.
    pub(super) fn new(tensors: Vec<Tensor>, descriptors: &[Descriptor]) -> Option<Self> {
        let mut firsts = vec![0];
        for tensor in &tensors {
            firsts.push(firsts[firsts.len() - 1] + tensor.pages());
        }
        u32::try_from(firsts[tensors.len()]).ok()?;
        let number = |offset: usize, len| {
            let at = tensors.partition_point(|tensor| tensor.bytes.end <= offset);
            let Tensor { page, bytes } = tensors.get(at)?;
            let within = offset.checked_sub(bytes.start)?;
            let is_page = len == *page && within.is_multiple_of(len) && offset + len <= bytes.end;
            is_page.then(|| (firsts[at] + within / len) as u32)
        };
        let local = descriptors.iter().map(|it| number(it.local, it.len)).collect::<Option<_>>()?;
        let remote =
            descriptors.iter().map(|it| number(it.remote, it.len)).collect::<Option<_>>()?;
        Some(Self { tensors, local, remote })
    }
}
