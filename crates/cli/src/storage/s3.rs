//! Deletes objects from an S3 server, which NIXL cannot do.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rusty_s3::{Credentials, S3Action, UrlStyle};

use super::tls;

/// Allows for a clock that is somewhat behind the server's.
const SIGNATURE_LIFE: Duration = Duration::from_secs(15 * 60);

/// Has secrets, and so no `Debug`.
pub(super) struct Bucket {
    client: ureq::Agent,
    bucket: rusty_s3::Bucket,
    credentials: Credentials,
}

impl Bucket {
    /// Takes the parameters of NIXL's OBJ plugin, and the variables that it falls back on. Only a
    /// server that the user named is ever contacted.
    pub(super) fn new(
        parameters: &BTreeMap<String, String>,
        variable: impl Fn(&str) -> Option<String>,
        timeout: Duration,
    ) -> Result<Self> {
        let given = |key: &str| parameters.get(key).cloned();
        let either = |key, name| given(key).or_else(|| variable(name)).filter(|it| !it.is_empty());
        let needed =
            |key, name| either(key, name).with_context(|| format!("lanebench was given no {key}"));
        let endpoint = needed("endpoint_override", "AWS_ENDPOINT_OVERRIDE")?;
        let url = match endpoint.contains("://") {
            true => endpoint.parse(),
            false => format!("{}://{endpoint}", given("scheme").unwrap_or_default()).parse(),
        };
        let name = needed("bucket", "AWS_DEFAULT_BUCKET")?;
        // Any other character could send the request to another host.
        let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-._".contains(&it);
        ensure!(
            name.bytes().all(is_plain) && !name.starts_with('.'),
            "{name:?} is not the name of a bucket"
        );
        let style = match given("use_virtual_addressing").as_deref() {
            Some("true") => UrlStyle::VirtualHost,
            _ => UrlStyle::Path,
        };
        let region = needed("region", "AWS_REGION")?;
        let bucket =
            url.map_err(Into::into).and_then(|url| rusty_s3::Bucket::new(url, style, name, region));
        let bucket = bucket.context("the endpoint is no address of an HTTP server")?;

        let key = needed("access_key", "AWS_ACCESS_KEY_ID")?;
        let secret = needed("secret_key", "AWS_SECRET_ACCESS_KEY")?;
        let credentials = match either("session_token", "AWS_SESSION_TOKEN") {
            Some(token) => Credentials::new_with_token(key, secret, token),
            None => Credentials::new(key, secret),
        };
        let config = ureq::Agent::config_builder().timeout_global(Some(timeout));
        let config = config.proxy(None).max_redirects(0).http_status_as_error(false).build();
        let client = match bucket.base_url().scheme() {
            "https" => tls::client(config, given("ca_bundle").as_deref().map(Path::new))?,
            _ => config.into(),
        };
        Ok(Self { client, bucket, credentials })
    }

    /// An object that does not exist counts as deleted.
    pub(super) fn delete(&self, name: &str) -> Result<()> {
        let answer = self.client.delete(self.signed_url(name)).call();
        let answer = answer.map_err(|cause| anyhow!("deleting failed: {cause}"))?.status();
        ensure!(
            answer.is_success() || answer == 404,
            "the server answered a deletion with {answer}"
        );
        Ok(())
    }

    fn signed_url(&self, name: &str) -> String {
        self.bucket.delete_object(Some(&self.credentials), name).sign(SIGNATURE_LIFE).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(endpoint: &str, name: &str, is_virtual: bool) -> Result<String> {
        let parameters = [
            ("endpoint_override", endpoint),
            ("scheme", "http"),
            ("bucket", name),
            ("use_virtual_addressing", &is_virtual.to_string()),
            ("access_key", "parameter"),
        ]
        .map(|(key, value)| (key.into(), value.into()));
        let bucket = Bucket::new(&parameters.into(), |_| Some("variable".into()), Duration::ZERO)?;
        Ok(bucket.signed_url("object"))
    }

    #[test]
    fn a_deletion_names_the_given_host_and_bucket_or_is_refused() {
        for (endpoint, is_virtual, start) in [
            ("localhost:8333", false, "http://localhost:8333/bench/object?"),
            ("http://[::1]/s3/", false, "http://[::1]/s3/bench/object?"),
            ("HTTP://me:pw@localhost/", true, "http://bench.localhost/object?"),
        ] {
            let url = url(endpoint, "bench", is_virtual).unwrap();
            assert!(url.starts_with(start), "{url}");
            assert!(
                url.contains("Credential=parameter") && url.contains("Token=variable"),
                "{url}"
            );
        }
        for (endpoint, name) in
            [("ftp://a", "b"), ("a b", "b"), ("a", "b/c"), ("a", "b@c"), ("a", "..")]
        {
            assert!(url(endpoint, name, true).is_err(), "{endpoint} {name}");
        }
    }
}
