//! Where NIXL is, and what its plugins are told. All of it may differ from host to host.

mod flags;
mod parameters;
mod secret;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use lanebench_engine::{AgentOptions, BackendKind};
use serde::{Deserialize, Serialize};

use self::flags::PluginFlags;
use self::secret::Secret;
use super::NIXL;
use super::secrecy::{holds_a_secret, names_a_secret};

/// As their files spell them.
pub(super) const PLUGINS: [&str; 13] = [
    "UCX",
    "LIBFABRIC",
    "GPUNETIO",
    "Mooncake",
    "UCCL",
    "POSIX",
    "GDS",
    "GDS_MT",
    "HF3FS",
    "GUSLI",
    "OBJ",
    "AZURE_BLOB",
    "INFINIA",
];

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Nixl {
    /// libnixl_capi.so, when it is not on the library path or in the active Python environment
    #[arg(long, help_heading = NIXL, value_name = "PATH")]
    pub(crate) nixl_library: Option<PathBuf>,

    /// A parameter for the plugin, which wins over any other flag; may repeat
    // No argument can hold the delimiter, which only lets a config file give a list.
    #[arg(long, help_heading = NIXL, value_name = "KEY=VALUE", value_delimiter = '\0')]
    #[arg(value_parser = parse_parameter)]
    backend_param: Vec<(String, Value)>,

    #[command(flatten)]
    #[serde(flatten)]
    flags: PluginFlags,
}

impl Nixl {
    /// Drops what does not concern `plugin`, since a server's clients each choose their own.
    pub(super) fn keep_for(&mut self, plugin: Option<&str>) {
        if plugin.is_none() {
            (self.nixl_library, self.backend_param) = (None, Vec::new());
        }
        let others = flags::all().filter(|&(owner, _)| plugin != Some(owner));
        others.for_each(|(_, flag)| self.flags.reset(flag.name));
    }

    /// The native POSIX backend has the names of the plugin's flags for its parameters.
    pub(crate) fn apply_native(&self, options: &mut AgentOptions) {
        let given = BackendKind::Posix
            .parameters()
            .iter()
            .copied()
            .filter(|name| self.flags.is_given(name));
        options
            .backend_parameters
            .extend(given.map(|name| (name.into(), self.flags.get(name).into())));
    }

    /// `plugin` is `None` for other workers.
    pub(super) fn check(&self, plugin: Option<&str>, on_files: bool) -> Result<()> {
        let native_posix = on_files && plugin.is_none();
        ensure!(
            !native_posix || self.flags.get("posix_api_type") != "POSIXAIO",
            "--posix_api_type POSIXAIO needs --worker_type nixl; the native worker has AIO and URING"
        );
        for (flag, given) in [
            ("--nixl_library", self.nixl_library.is_some()),
            ("--backend_param", !self.backend_param.is_empty()),
        ] {
            ensure!(
                !given || plugin.is_some(),
                "{flag} would have no effect; drop it, or use --worker_type nixl"
            );
        }
        for (owner, flag) in flags::all() {
            ensure!(
                !self.flags.is_given(flag.name)
                    || plugin == Some(owner)
                    || (native_posix && BackendKind::Posix.parameters().contains(&flag.name)),
                "--{} would have no effect; drop it, or use --worker_type nixl --backend {owner}",
                flag.name
            );
        }
        for (position, (key, _)) in (1..).zip(&self.backend_param) {
            ensure!(!key.is_empty(), "--backend_param number {position} is not KEY=VALUE");
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Value {
    Plain(String),
    Secret(Secret),
}

impl Value {
    fn parser(is_secret: bool) -> impl Fn(&str) -> io::Result<Self> + Clone {
        move |text| {
            let is_secret = is_secret || holds_a_secret(text);
            Ok(if is_secret { Self::Secret(Secret::new(text)?) } else { Self::Plain(text.into()) })
        }
    }

    fn text(&self) -> &str {
        match self {
            Self::Plain(text) => text,
            Self::Secret(secret) => secret.reveal(),
        }
    }
}

/// Malformed text gets an empty key and is refused later, since a parser's error would quote it.
fn parse_parameter(text: &str) -> io::Result<(String, Value)> {
    let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let (key, value) = text.split_once('=').filter(|(key, _)| is_key(key)).unwrap_or_default();
    Ok((key.into(), Value::parser(names_a_secret(key))(value)?))
}
