//! A directory laid out like `/sys`, as far as PCIe goes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A function is named by its path from the root, such as `pci0000:00/0000:00:01.0/0000:01:00.0`,
/// or once it exists by its address alone.
pub struct Sysfs(TempDir);

impl Sysfs {
    /// The devices and the bridges above them, with every link at 16 GT/s x16.
    pub fn with(devices: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let sysfs = Self(tempfile::tempdir().unwrap());
        for device in devices {
            let mut path = device.as_ref();
            while let Some((above, _)) = path.rsplit_once('/') {
                sysfs.add(path);
                sysfs.set_link(path, "current", 16.0, 16);
                sysfs.set_link(path, "max", 16.0, 16);
                path = above;
            }
        }
        sysfs
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// `name` is below `class`: `net/eth0`.
    pub fn add_nic(&self, name: &str, path: &str) {
        link(&self.add(path), &self.root().join("class").join(name).join("device"));
    }

    /// Gives an RDMA NIC its port 1. `state` is such as `4: ACTIVE`.
    pub fn set_port(&self, name: &str, state: &str, gbit_s: u32) {
        let port = self.root().join("class").join(name).join("ports/1");
        fs::create_dir_all(&port).unwrap();
        fs::write(port.join("state"), format!("{state}\n")).unwrap();
        fs::write(port.join("rate"), format!("{gbit_s} Gb/sec (4X NDR)\n")).unwrap();
    }

    /// The ids are such as `0x10de`.
    pub fn add_device(&self, path: &str, vendor: &str, device: &str) {
        self.add(path);
        self.set(path, "vendor", format!("{vendor}\n"));
        self.set(path, "device", format!("{device}\n"));
    }

    pub fn add_virtual_function(&self, path: &str, physical: &str) {
        link(&self.function(physical), &self.add(path).join("physfn"));
    }

    pub fn set(&self, path: &str, attribute: &str, contents: impl AsRef<[u8]>) {
        let file = self.function(path).join(attribute);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, contents).unwrap();
    }

    /// `which` is `current` or `max`.
    pub fn set_link(&self, path: &str, which: &str, speed: f64, width: u32) {
        self.set(path, &format!("{which}_link_speed"), format!("{speed:.1} GT/s PCIe\n"));
        self.set(path, &format!("{which}_link_width"), format!("{width}\n"));
    }

    /// Error reporting at 0x100, leading to ACS at 0x148.
    pub fn set_acs(&self, path: &str, control: u8) {
        let mut config = [0; 4096];
        config[0x100..0x104].copy_from_slice(&0x1481_0001_u32.to_le_bytes());
        config[0x148..0x150].copy_from_slice(&[0x0d, 0, 1, 0, 0x5f, 0, control, 0]);
        self.set(path, "config", config);
    }

    fn add(&self, path: &str) -> PathBuf {
        let directory = self.root().join("devices").join(path);
        fs::create_dir_all(&directory).unwrap();
        link(&directory, &self.function(path));
        directory
    }

    fn function(&self, path: &str) -> PathBuf {
        self.root().join("bus/pci/devices").join(Path::new(path).file_name().unwrap())
    }
}

fn link(target: &Path, link: &Path) {
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    if !link.exists() {
        symlink(target, link).unwrap();
    }
}
