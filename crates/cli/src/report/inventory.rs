//! What `devices` found. Scripts rely on the names in its JSON: add, but never rename.

use lanebench_engine::{BackendKind, DeviceInfo, GpuEngine, ProviderInfo, Topology, Vendor};
use serde::Serialize;

use super::text::{indented, printable};
use crate::result::{Column, Document, SCHEMA};
use crate::settings::format_size_roughly;

#[derive(Serialize)]
pub(crate) struct Inventory {
    schema: u32,
    /// Who supplies VRAM unless `--vram_provider` says otherwise.
    vram_provider: Option<Vendor>,
    providers: Vec<Provider>,
    devices: Vec<Device>,
    backends: Vec<Availability>,
}

#[derive(Serialize)]
pub(crate) struct Device {
    #[serde(flatten)]
    info: DeviceInfo,
    /// The RDMA NICs that it would use.
    nics: Vec<String>,
}

#[derive(Serialize)]
struct Availability {
    name: &'static str,
    available: bool,
    reason: Option<String>,
}

#[derive(Serialize)]
struct Provider {
    #[serde(flatten)]
    availability: Availability,
    library: Option<String>,
    version: Option<String>,
    drivers: Vec<String>,
    searched: Vec<String>,
    notes: Vec<String>,
}

impl Availability {
    fn new(name: &'static str, reason: Option<String>) -> Self {
        Self { name, available: reason.is_none(), reason }
    }

    fn render(&self) -> String {
        let state =
            self.reason.as_ref().map_or("available".into(), |why| format!("not available: {why}"));
        indented(&format!("  {:<12}", self.name), &state)
    }
}

impl Provider {
    fn render(&self, verbose: bool) -> String {
        let version = self.version.as_ref().map(|version| format!(", version {version}"));
        let library = self
            .library
            .iter()
            .map(|path| format!("library {path}{}", version.as_deref().unwrap_or_default()));
        let drivers = self.drivers.iter().map(|path| format!("driver {path}"));
        let searched =
            self.searched.iter().filter(|_| verbose).map(|place| format!("searched {place}"));
        let details = library.chain(drivers).chain(self.notes.iter().cloned()).chain(searched);
        details.fold(self.availability.render(), |text, detail| {
            text + &indented(&" ".repeat(14), &detail)
        })
    }
}

impl Inventory {
    pub(crate) fn new(
        providers: Vec<(Vendor, ProviderInfo)>,
        backends: Vec<(BackendKind, Option<String>)>,
    ) -> Self {
        let placed = |info| Device { nics: Topology::system().placement(&info).nics, info };
        let devices = providers.iter().flat_map(|(_, info)| info.devices.clone());
        let devices = Vec::from_iter(devices.map(placed));
        let providers = providers.into_iter().map(|(vendor, info)| Provider {
            availability: Availability::new(vendor.name(), info.problem),
            library: info.library.map(|path| path.display().to_string()),
            version: info.version,
            drivers: info.drivers.iter().map(|path| path.display().to_string()).collect(),
            searched: info.searched,
            notes: info.notes,
        });
        Self {
            schema: SCHEMA,
            vram_provider: devices.first().map(|device| device.info.id.vendor),
            providers: providers.collect(),
            devices,
            backends: backends
                .into_iter()
                .map(|(kind, why)| Availability::new(kind.name(), why))
                .collect(),
        }
    }

    pub(crate) fn render(&self, verbose: bool) -> String {
        let providers: String =
            self.providers.iter().map(|provider| provider.render(verbose)).collect();
        let backends: String = self.backends.iter().map(Availability::render).collect();
        let devices = match self.vram_provider {
            None => "Devices\n  None, so only DRAM can be measured.\n".into(),
            Some(vendor) => {
                format!("Devices (VRAM means {vendor} by default)\n{}", device_table(&self.devices))
            }
        };
        let (engines, nics) = (engine_table(&self.devices), nic_table(&self.devices));
        format!("Providers\n{providers}\n{devices}{engines}{nics}\nBackends\n{backends}")
    }
}

fn device_table(devices: &[Device]) -> String {
    let line = |[id, memory, pci, integrated, dma_buf, name]: [&str; 6]| {
        format!("  {id:<14} {memory:>9}  {pci:<13} {integrated:<11} {dma_buf:<8} {name}\n")
    };
    let yes_or_no = |fact| if fact { "yes" } else { "no" };
    let rows = devices.iter().map(|Device { info: device, .. }| {
        let part = device.parent.map(|parent| format!(" (part of {parent})")).unwrap_or_default();
        line([
            &device.id.to_string(),
            &device.memory_bytes.map_or("-".into(), format_size_roughly),
            &printable(device.pci_address.as_deref().unwrap_or("-")),
            yes_or_no(device.integrated),
            yes_or_no(device.dma_buf),
            &(printable(&device.name) + &part),
        ])
    });
    line(["Id", "Memory", "PCI address", "Integrated", "dma-buf", "Name"])
        + &rows.collect::<String>()
}

fn engine_table(devices: &[Device]) -> String {
    list_for_each(devices, "Engines, as --gpu_engines numbers them", |device| engines(&device.info))
}

fn nic_table(devices: &[Device]) -> String {
    list_for_each(devices, "RDMA NICs that each device would use", |device| device.nics.join(", "))
}

/// Devices whose list is empty are left out.
fn list_for_each(devices: &[Device], title: &str, list: impl Fn(&Device) -> String) -> String {
    let lists = devices.iter().map(|device| (device.info.id.to_string(), list(device)));
    let rows = lists.filter(|(_, list)| !list.is_empty());
    match String::from_iter(rows.map(|(id, list)| indented(&format!("  {id:<15}"), &list))) {
        rows if rows.is_empty() => rows,
        rows => format!("\n{title}\n{rows}"),
    }
}

/// Such as `0 compute, 1 copy, 2 to 9 link`.
fn engines(device: &DeviceInfo) -> String {
    let mut next = 0;
    let describe = |group: &[GpuEngine]| {
        let (first, kind) = (next, format!("{:?}", group[0]).to_lowercase());
        next += group.len();
        match group.len() {
            1 => format!("{first} {kind}"),
            _ => format!("{first} to {} {kind}", next - 1),
        }
    };
    Vec::from_iter(device.engines.chunk_by(GpuEngine::eq).map(describe)).join(", ")
}

impl Document for Inventory {
    type Record = Device;

    const COLUMNS: &[Column<Device>] = &[
        ("id", |device| device.info.id.to_string().into()),
        ("name", |device| device.info.name.as_str().into()),
        ("memory_bytes", |device| device.info.memory_bytes.into()),
        ("pci_address", |device| device.info.pci_address.as_deref().into()),
        ("integrated", |device| device.info.integrated.into()),
        ("dma_buf", |device| device.info.dma_buf.into()),
        ("nics", |device| device.nics.join(" ").into()),
        ("engines", |device| engines(&device.info).into()),
    ];

    fn records(&self) -> &[Device] {
        &self.devices
    }
}
