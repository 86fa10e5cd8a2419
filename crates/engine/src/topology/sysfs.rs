//! Reads one PCI function's directory.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::PcieLink;

/// The size of a function's configuration space, and of any attribute.
const MAX_FILE_BYTES: u64 = 4096;
/// Where the extended capabilities start in that space.
const EXTENDED_START: usize = 0x100;
/// `PCI_EXT_CAP_ID_ACS` and `PCI_ACS_CTRL` of linux/pci_regs.h.
const ACS_ID: u16 = 0x0d;
const ACS_CONTROL: usize = 6;
/// `PCI_ACS_RR`, `PCI_ACS_CR` and `PCI_ACS_EC`: each keeps peer traffic from turning at the port.
const ACS_REDIRECTS: u16 = 0x04 | 0x08 | 0x20;

/// A PCI function. Its directory lies within those of the bridges above it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Function(PathBuf);

impl Function {
    pub(super) fn with_address(sysfs: &Path, address: &str) -> Option<Self> {
        let link = sysfs.join("bus/pci/devices").join(address.to_ascii_lowercase());
        Self::behind(&link).filter(|_| is_address(address))
    }

    /// In the order of their addresses.
    pub(super) fn all(sysfs: &Path) -> Vec<Self> {
        let mut links = Vec::from_iter(entries(&sysfs.join("bus/pci/devices")));
        links.sort();
        links.iter().filter_map(|(_, link)| Self::behind(link)).collect()
    }

    /// The function that a symbolic link leads to, or into.
    pub(super) fn behind(link: &Path) -> Option<Self> {
        functions_above(&link.canonicalize().ok()?).next()
    }

    pub(super) fn address(&self) -> String {
        name(&self.0).into()
    }

    /// This function, then each bridge on the way to the root.
    pub(super) fn path_upward(&self) -> Vec<Self> {
        functions_above(&self.0).collect()
    }

    /// The host bridge, such as `pci0000:3a`.
    pub(super) fn root(&self) -> Option<String> {
        let top = functions_above(&self.0).last()?;
        Some(name(top.0.parent()?)).filter(|name| name.starts_with("pci")).map(String::from)
    }

    /// Greater with more bridges in common, then with one root, then with one NUMA node.
    pub(super) fn nearness(&self, other: &Self) -> impl Ord + use<> {
        let shared = functions_above(&self.0).filter(|bridge| other.0.starts_with(&bridge.0));
        (shared.count(), self.root() == other.root(), self.numa_node() == other.numa_node())
    }

    /// The ids of its vendor and its device.
    pub(super) fn model(&self) -> Option<(String, String)> {
        self.text("vendor").zip(self.text("device"))
    }

    /// The function that this virtual function is a part of.
    pub(super) fn physical_function(&self) -> Option<Self> {
        Self::behind(&self.0.join("physfn"))
    }

    /// The kernel writes -1 for none.
    pub(super) fn numa_node(&self) -> Option<u32> {
        self.text("numa_node")?.parse().ok()
    }

    /// `which` is `current` or `max`.
    pub(super) fn link(&self, which: &str) -> Option<PcieLink> {
        let read = |what| self.text(&format!("{which}_link_{what}"));
        PcieLink::parse(&read("speed")?, &read("width")?)
    }

    pub(super) fn has(&self, attribute: &str) -> bool {
        self.0.join(attribute).exists()
    }

    pub(super) fn text(&self, attribute: &str) -> Option<String> {
        Some(String::from_utf8(self.bytes(attribute)?).ok()?.trim().into())
    }

    /// Only root can read far enough into the configuration space to tell.
    pub(super) fn acs_redirects(&self) -> Option<bool> {
        let config = self.bytes("config")?;
        let word = |at: usize| Some(u16::from_le_bytes(*config.get(at..)?.first_chunk()?));
        let mut at = EXTENDED_START;
        // The list comes from a device, and may loop.
        for _ in 0..MAX_FILE_BYTES / 4 {
            match (word(at)?, usize::from(word(at + 2)? >> 4) & !3) {
                (ACS_ID, _) => return Some(word(at + ACS_CONTROL)? & ACS_REDIRECTS != 0),
                (u16::MAX, _) => return None,
                (_, ..EXTENDED_START) => return Some(false),
                (_, next) => at = next,
            }
        }
        None
    }

    fn bytes(&self, attribute: &str) -> Option<Vec<u8>> {
        let (file, mut bytes) = (File::open(self.0.join(attribute)).ok()?, Vec::new());
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}

/// The name and path of each entry of a directory, which need not exist.
pub(super) fn entries(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

fn functions_above(path: &Path) -> impl Iterator<Item = Function> {
    path.ancestors().filter(|path| is_address(name(path))).map(|path| Function(path.into()))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// `0000:3b:00.0`. The first part is longer on some machines.
fn is_address(text: &str) -> bool {
    text.chars().filter(|character| !character.is_ascii_hexdigit()).eq("::.".chars())
}
