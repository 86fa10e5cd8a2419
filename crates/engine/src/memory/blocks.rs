//! The blocks that a request moves between one pair of regions.

use super::Descriptor;

/// Blocks that are not empty, and lie within their two regions.
#[derive(Clone, Copy)]
pub(crate) enum Blocks<'a> {
    Listed(&'a [Descriptor]),
    /// Left as indices, since a kernel's list is written from them several times faster.
    Paged(&'a Paged<'a>),
}

/// Pages of one length, from one row on each side. There is at least one.
#[derive(Clone, Copy)]
pub(crate) struct Paged<'a> {
    pub(crate) len: usize,
    pub(crate) local: Picked<'a>,
    pub(crate) remote: Picked<'a>,
    /// How many pages follow straight on from the one before, on both sides.
    pub(crate) joins: usize,
}

/// Some pages of a row.
#[derive(Clone, Copy)]
pub(crate) struct Picked<'a> {
    /// The offset that index zero would have. It wraps, unless the row is the first.
    pub(crate) origin: usize,
    pub(crate) stride: usize,
    pub(crate) indices: &'a [u32],
}

impl<'a> Blocks<'a> {
    /// How many descriptors [`iter`](Self::iter) gives.
    pub(crate) fn count(self) -> usize {
        match self {
            Self::Listed(descriptors) => descriptors.len(),
            Self::Paged(paged) => paged.local.indices.len() - paged.joins,
        }
    }

    /// Neighbouring pages come as one descriptor.
    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = Descriptor> + 'a {
        let mut next = 0;
        std::iter::from_fn(move || {
            let mut block = self.get(next)?;
            next += 1;
            while matches!(self, Self::Paged(Paged { joins: 1.., .. }))
                && let Some(page) = self.get(next).filter(|page| block.is_followed_by(page))
            {
                block.len += page.len;
                next += 1;
            }
            Some(block)
        })
    }

    #[inline]
    fn get(self, position: usize) -> Option<Descriptor> {
        match self {
            Self::Listed(descriptors) => descriptors.get(position).copied(),
            Self::Paged(&Paged { len, local, remote, .. }) => Some(Descriptor {
                local: local.offset(position)?,
                remote: remote.offset(position)?,
                len,
            }),
        }
    }
}

impl Picked<'_> {
    #[inline]
    fn offset(self, position: usize) -> Option<usize> {
        let index = *self.indices.get(position)? as usize;
        Some(self.origin.wrapping_add(index.wrapping_mul(self.stride)))
    }
}
