//! The machine that a result came from.

use lanebench_engine::{DeviceInfo, host_cache_bytes};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Environment {
    /// Of lanebench.
    pub(crate) version: String,
    pub(crate) host_name: String,
    pub(crate) kernel: String,
    pub(crate) cpu_model: Option<String>,
    /// Those that this process may use.
    pub(crate) cores: Option<usize>,
    /// The processor's last-level cache.
    pub(crate) cache_bytes: Option<u64>,
    /// The accelerators that took part.
    pub(crate) devices: Vec<DeviceInfo>,
    /// The names of the other hosts that took part.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) other_hosts: Vec<String>,
}

impl Environment {
    /// Describes this host, without devices: only ranks open vendor libraries.
    pub(crate) fn of_host() -> Self {
        let system = rustix::system::uname();
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        Self {
            version: env!("LANEBENCH_VERSION").into(),
            host_name: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            cpu_model: cpu_model(&cpuinfo),
            cores: std::thread::available_parallelism().ok().map(usize::from),
            cache_bytes: host_cache_bytes(1),
            devices: Vec::new(),
            other_hosts: Vec::new(),
        }
    }
}

fn cpu_model(cpuinfo: &str) -> Option<String> {
    let field = |name| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    // Arm kernels give numbers in place of a name.
    field("model name").map(String::from).or_else(|| {
        Some(format!("Arm implementer {}, part {}", field("CPU implementer")?, field("CPU part")?))
    })
}

#[cfg(test)]
mod tests {
    use super::cpu_model;

    #[test]
    fn the_processor_is_named_on_both_architectures() {
        let x86 = "model\t\t: 143\nmodel name\t: Some CPU @ 2.0GHz\n";
        let arm = "CPU implementer\t: 0x41\nCPU part\t: 0xd4f\n";
        assert_eq!(cpu_model(x86).unwrap(), "Some CPU @ 2.0GHz");
        assert_eq!(cpu_model(arm).unwrap(), "Arm implementer 0x41, part 0xd4f");
        assert_eq!(cpu_model(""), None);
    }
}
