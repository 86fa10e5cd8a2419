//! Left alone, a cloud's SDK asks the instance's metadata address for a region or for credentials.

use crate::settings::Settings;

/// The variables that stop it.
pub(crate) fn cloud_variables(settings: &Settings) -> &'static [(&'static str, &'static str)] {
    match settings.workload().transport.plugin() {
        Some("OBJ") => &[("AWS_EC2_METADATA_DISABLED", "true")],
        Some("AZURE_BLOB") => &[("AZURE_TOKEN_CREDENTIALS", "dev")],
        _ => &[],
    }
}
