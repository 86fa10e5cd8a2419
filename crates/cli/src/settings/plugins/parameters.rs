//! Turns settings into the parameters of a plugin.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::flags::{self, PluginFlags};
use crate::settings::{Settings, parse_size};

impl Settings {
    /// What the plugin gets on top of its own defaults, in a rank where `threads` post requests.
    /// The values include secrets.
    pub(crate) fn plugin_parameters(&self, threads: usize) -> Result<BTreeMap<String, String>> {
        let (transport, nixl) = (&self.workload.transport, &self.local.nixl);
        let (plugin, flags, devices) = (transport.plugin(), &nixl.flags, self.local.nics.names());
        let pool = transport.progress_threads;

        let mut parameters = BTreeMap::new();
        let mut set = |key: &str, value: &str| {
            if !key.is_empty() && !value.is_empty() {
                parameters.insert(key.to_owned(), value.to_owned());
            }
        };
        for (_, flag) in flags::all().filter(|&(owner, _)| plugin == Some(owner)) {
            set(flag.parameter, flags.get(flag.name));
        }
        match plugin.unwrap_or_default() {
            "UCX" => {
                set("num_threads", &pool.to_string());
                // The pool takes its own workers out of this number.
                set("num_workers", &(threads + 1 + pool).to_string());
                // The plugin splits at exactly this.
                set("device_list", &devices.join(", "));
            }
            "LIBFABRIC" => set("num_threads", &pool.to_string()),
            "GPUNETIO" => set("network_devices", devices.first().map_or("all", String::as_str)),
            "UCCL" => set("in_python", "0"),
            "POSIX" => {
                let interfaces =
                    [("use_aio", "AIO"), ("use_uring", "URING"), ("use_posix_aio", "POSIXAIO")];
                for (key, name) in interfaces {
                    set(key, &(flags.get("posix_api_type") == name).to_string());
                }
            }
            "OBJ" => object_client(flags, &mut set)?,
            "GUSLI" if !flags.is_given("gusli_config_file") => {
                set("config_file", &gusli_config(&devices, flags.get("gusli_device_security"))?);
            }
            _ => {}
        }
        let given = nixl.backend_param.iter();
        parameters.extend(given.map(|(key, value)| (key.clone(), value.text().into())));
        Ok(parameters)
    }

    /// The id of GUSLI's volume number `index`, and the offset at which the run's part of it starts.
    pub(crate) fn volume(&self, index: usize) -> Result<(u64, usize)> {
        let device = &self.local.nics.names()[index];
        let id = device.split(':').next().and_then(|id| id.parse().ok());
        let id =
            id.with_context(|| format!("--device_list has {device:?}; start it with an id"))?;
        let offsets = self.local.nixl.flags.get("gusli_device_byte_offsets");
        let offset = offsets.split(',').nth(index).filter(|text| !text.is_empty()).unwrap_or("1M");
        let refusal = || format!("--gusli_device_byte_offsets has {offset:?}");
        let start = parse_size(offset).with_context(refusal)?;
        ensure!(isize::try_from(start).is_ok(), "{}, which is beyond any device", refusal());
        Ok((id, start))
    }
}

fn object_client(flags: &PluginFlags, set: &mut impl FnMut(&str, &str)) -> Result<()> {
    let [crt, accelerated, vendor] =
        ["obj_crt_min_limit", "obj_accelerated_enable", "obj_accelerated_type"];
    ensure!(
        !(flags.is_given(crt) && flags.is_given(accelerated)),
        "--{crt} and --{accelerated} choose different clients; drop one"
    );
    ensure!(
        flags.is_given(accelerated) || !flags.is_given(vendor),
        "--{vendor} would have no effect; drop it, or add --{accelerated}"
    );
    for (flag, key) in [(crt, "crtMinLimit"), (accelerated, "accelerated"), (vendor, "type")] {
        if flags.is_given(flag) {
            set(key, flags.get(flag));
        }
    }
    Ok(())
}

fn gusli_config(devices: &[String], security: &str) -> Result<String> {
    const FORM: &str = "ID:TYPE:PATH, where TYPE is F (file), K (kernel device) or N (server)";
    ensure!(!devices.is_empty(), "GUSLI needs --gusli_config_file, or a --device_list of {FORM}");
    let mut security = security.split(',');
    let mut config = String::from("# Config file\nversion=1\n");
    for device in devices {
        let (id, kind, path) = match Vec::from_iter(device.splitn(3, ':'))[..] {
            [id, kind @ ("F" | "K" | "N"), path]
                if id.parse::<u32>().is_ok() && path.split_whitespace().eq([path]) =>
            {
                (id, kind, path)
            }
            _ => bail!("--device_list has {device:?}; GUSLI takes {FORM}, without spaces"),
        };
        let security = security.next().filter(|text| !text.is_empty()).unwrap_or("sec=0x3");
        config += &format!("{id} {kind} W D {path} {security}\n");
    }
    Ok(config)
}
