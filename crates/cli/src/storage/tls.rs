//! HTTPS that trusts the servers which NIXL's S3 client trusts.
//!
//! `ureq`'s own TLS takes no verifier, and so would refuse the usual self-signed certificate, which
//! is its own authority.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    StreamOwned,
};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, TcpConnector, Transport,
    TransportAdapter,
};

/// Trusts the certificates of `bundle`, or else those of the system.
pub(super) fn client(config: ureq::config::Config, bundle: Option<&Path>) -> Result<ureq::Agent> {
    let trusted = bundle.map_or_else(load_native_certs, |it| load_certs_from_paths(Some(it), None));
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.certs.clone());
    // It lacks post-quantum key exchange, which a signature that expires in minutes does not need.
    // The other provider would add a large C library to every build.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chains =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    let chains = chains.context("lanebench found no certificate to trust (--obj_ca_bundle)")?;
    let verifier = Arc::new(Trust { trusted: trusted.certs, chains });
    let tls =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = tls.dangerous().with_custom_certificate_verifier(verifier);
    let connector = ().chain(TcpConnector::default()).chain(Tls(tls.with_no_client_auth().into()));
    Ok(ureq::Agent::with_parts(config, connector, DefaultResolver::default()))
}

#[derive(Debug)]
struct Trust {
    trusted: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        revocation: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // Who has the key of a trusted certificate could sign one for any name anyway.
        if self.trusted.contains(own) {
            return Ok(ServerCertVerified::assertion());
        }
        self.chains.verify_server_cert(own, intermediates, name, revocation, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[derive(Debug)]
struct Tls(Arc<ClientConfig>);

impl<Below: Transport> Connector<Below> for Tls {
    type Out = Encrypted;

    fn connect(
        &self,
        details: &ConnectionDetails,
        below: Option<Below>,
    ) -> Result<Option<Encrypted>, ureq::Error> {
        let Some(below) = below else { return Ok(None) };
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = ServerName::try_from(host).map_err(std::io::Error::other)?;
        let session = ClientConnection::new(self.0.clone(), name).map_err(std::io::Error::other)?;
        let socket = TransportAdapter::new(below.boxed(), details.current_time.clone());
        let config = details.config;
        Ok(Some(Encrypted {
            stream: StreamOwned::new(session, socket),
            buffers: LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size()),
        }))
    }
}

/// The handshake is part of the first write.
struct Encrypted {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl Transport for Encrypted {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, bytes: usize, limit: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(limit);
        Ok(self.stream.write_all(&self.buffers.output()[..bytes])?)
    }

    fn await_input(&mut self, limit: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(limit);
        let bytes = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(bytes);
        Ok(bytes > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

impl std::fmt::Debug for Encrypted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a TLS connection")
    }
}
