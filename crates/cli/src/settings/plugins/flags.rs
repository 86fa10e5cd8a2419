//! The flags that each stand for one parameter of one plugin. Names and defaults are nixlbench's.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use serde::{Deserialize, Serialize};

use super::Value;
use crate::settings::NIXL_PLUGINS;
use crate::settings::quantity::{parse_count, parse_size};

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Secret,
    /// The least and the most.
    Count(usize, usize),
    Size,
    Switch,
    OneOf(&'static [&'static str]),
}

/// What nixlbench takes, which is a C `int`.
const INT: Kind = Kind::Count(0, i32::MAX as usize);
/// What io_uring takes.
const QUEUE: Kind = Kind::Count(1, 32_768);

pub(super) struct Flag {
    pub(super) name: &'static str,
    /// Empty if it takes more than copying to make parameters of the flag.
    pub(super) parameter: &'static str,
    kind: Kind,
    default: &'static str,
    help: &'static str,
}

const fn flag(
    name: &'static str,
    parameter: &'static str,
    kind: Kind,
    default: &'static str,
    help: &'static str,
) -> Flag {
    Flag { name, parameter, kind, default, help }
}

/// By plugin.
#[rustfmt::skip]
const FLAGS: &[(&str, &[Flag])] = {
    use Kind::{OneOf, Secret, Size, Switch, Text};
    &[
        ("POSIX", &[
            flag("posix_api_type", "", OneOf(&["AIO", "URING", "POSIXAIO"]), "AIO", "I/O interface"),
            flag("posix_ios_pool_size", "ios_pool_size", INT, "65536", "I/O operations in the pool"),
            flag("posix_kernel_queue_size", "kernel_queue_size", QUEUE, "256", "depth of the kernel's queue"),
        ]),
        ("GDS", &[
            flag("gds_batch_pool_size", "batch_pool_size", INT, "32", "batches in the pool"),
            flag("gds_batch_limit", "batch_limit", INT, "128", "most operations in a batch"),
        ]),
        ("GDS_MT", &[flag("gds_mt_num_threads", "thread_count", INT, "1", "threads")]),
        ("HF3FS", &[flag("hf3fs_iopool_size", "iopool_size", INT, "64", "I/O operations in the pool")]),
        ("GPUNETIO", &[
            flag("gpunetio_device_list", "gpu_devices", Text, "0", "CUDA devices"),
            flag("gpunetio_oob_list", "oob_interface", Text, "", "interface for control traffic"),
        ]),
        ("OBJ", &[
            flag("obj_access_key", "access_key", Secret, "", "access key"),
            flag("obj_secret_key", "secret_key", Secret, "", "secret key"),
            flag("obj_session_token", "session_token", Secret, "", "session token"),
            flag("obj_bucket_name", "bucket", Text, "", "bucket"),
            flag("obj_scheme", "scheme", OneOf(&["http", "https"]), "http", "protocol"),
            flag("obj_region", "region", Text, "eu-central-1", "region"),
            flag("obj_use_virtual_addressing", "use_virtual_addressing", Switch, "false", "put the bucket in the host name"),
            flag("obj_endpoint_override", "endpoint_override", Text, "", "the server's URL"),
            flag("obj_ca_bundle", "ca_bundle", Text, "", "file of trusted certificates"),
            flag("obj_req_checksum", "req_checksum", OneOf(&["supported", "required"]), "supported", "when to send checksums"),
            flag("obj_crt_min_limit", "", Size, "0", "smallest object for the CRT client; 0 is never"),
            flag("obj_accelerated_enable", "", Switch, "false", "use a GPU-direct client"),
            flag("obj_accelerated_type", "", Text, "", "vendor of that client"),
        ]),
        ("AZURE_BLOB", &[
            // The URL may carry an access signature.
            flag("azure_blob_account_url", "account_url", Secret, "", "the account's URL"),
            flag("azure_blob_container_name", "container_name", Text, "", "container"),
            flag("azure_blob_connection_string", "connection_string", Secret, "", "connection string"),
        ]),
        ("INFINIA", &[flag("infinia_config_file", "config_file", Text, "", "path of the configuration")]),
        ("GUSLI", &[
            flag("gusli_client_name", "client_name", Text, "NIXLBench", "the client's name"),
            flag("gusli_max_simultaneous_requests", "max_num_simultaneous_requests", INT, "32", "most requests in flight"),
            flag("gusli_config_file", "config_file", Text, "", "text of the configuration; by default made from --device_list"),
            flag("gusli_device_byte_offsets", "", Text, "", "comma list of where to start on each device; by default 1 MiB"),
            flag("gusli_device_security", "", Text, "", "comma list with each device's security setting"),
            flag("gusli_try_use_uring", "try_use_uring", Switch, "false", "prefer io_uring"),
        ]),
    ]
};

/// Each flag, after the name of its plugin.
pub(super) fn all() -> impl Iterator<Item = (&'static str, &'static Flag)> {
    FLAGS.iter().flat_map(|&(plugin, flags)| flags.iter().map(move |flag| (plugin, flag)))
}

impl Flag {
    fn argument(&self, plugin: &str) -> Arg {
        let help = format!("{plugin}: {}", self.help);
        let flag = Arg::new(self.name).long(self.name).help_heading(NIXL_PLUGINS).help(help);
        let has_default = !matches!(self.default, "" | "false");
        let flag = if has_default { flag.default_value(self.default) } else { flag };
        let plain = |number: usize| Value::Plain(number.to_string());
        match self.kind {
            Kind::Text => flag.value_name("TEXT").value_parser(Value::parser(false)),
            // If it took a value with a dash, one that was left empty would swallow the next flag,
            // whose secret would then be printed as a stray word.
            Kind::Secret => flag.value_name("SECRET").value_parser(Value::parser(true)),
            Kind::Count(least, most) => flag.value_name("N").value_parser(move |text: &str| {
                let count = parse_count(text)?;
                ensure!((least..=most).contains(&count), "it must be from {least} to {most}");
                Ok(plain(count))
            }),
            Kind::Size => flag.value_name("SIZE").value_parser(parse_size.map(plain)),
            Kind::Switch => flag.action(ArgAction::SetTrue).value_parser(value_parser!(bool)),
            Kind::OneOf(names) => {
                let respell = move |text: String| {
                    let name = names.iter().find(|name| name.eq_ignore_ascii_case(&text));
                    Value::Plain(name.map_or(text, |&name| name.into()))
                };
                flag.value_name("NAME").value_parser(PossibleValuesParser::new(names).map(respell))
            }
        }
    }

    fn given(&self, matches: &ArgMatches) -> Option<Value> {
        let value = match self.kind {
            Kind::Switch => Value::Plain(matches.get_one::<bool>(self.name)?.to_string()),
            _ => matches.get_one::<Value>(self.name)?.clone(),
        };
        (value.text() != self.default).then_some(value)
    }
}

/// The flags that differ from their defaults, by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Map<String, serde_json::Value>")]
pub(super) struct PluginFlags(BTreeMap<String, Value>);

impl PluginFlags {
    pub(super) fn is_given(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn reset(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub(super) fn get(&self, name: &str) -> &str {
        let default = || all().find(|(_, flag)| flag.name == name).map(|(_, flag)| flag.default);
        self.0.get(name).map(Value::text).or_else(default).expect("the flag is in the table")
    }
}

/// Picks these flags out of all the settings.
impl TryFrom<serde_json::Map<String, serde_json::Value>> for PluginFlags {
    type Error = serde_json::Error;

    fn try_from(settings: serde_json::Map<String, serde_json::Value>) -> Result<Self, Self::Error> {
        let ours = settings.into_iter().filter(|(key, _)| all().any(|(_, flag)| flag.name == key));
        serde_json::from_value(ours.collect::<serde_json::Map<_, _>>().into()).map(Self)
    }
}

impl Args for PluginFlags {
    fn augment_args(command: Command) -> Command {
        command.args(all().map(|(plugin, flag)| flag.argument(plugin)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for PluginFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = all().filter_map(|(_, flag)| Some((flag.name.into(), flag.given(matches)?)));
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
