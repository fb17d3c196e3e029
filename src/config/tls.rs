//! Certificates and keys, checked when the configuration is read.

use std::fmt;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureAlgorithm};
use rustls_platform_verifier::Verifier;
use sha2::{Digest, Sha256};

use super::document::{Field, Mistake};
use super::expiry;
use super::secret::Secret;

/// Whom an upstream's certificate may come from: the system's authorities and `ca_certificate`.
#[derive(Clone, Default)]
pub struct Trust {
    added: Arc<[CertificateDer<'static>]>,
    client: Arc<OnceLock<ClientConfig>>,
}

impl Trust {
    /// Offers no ALPN protocol. The system's authorities are loaded on the first use.
    pub fn client_config(&self) -> ClientConfig {
        let build = || {
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .expect(DEFAULTS_AGREE);
            let verifier = match &*self.added {
                [] => Verifier::new(provider()),
                added => Verifier::new_with_extra_roots(added.to_vec(), provider()),
            };
            let builder = match verifier {
                Ok(verifier) => builder
                    .dangerous()
                    .with_custom_certificate_verifier(Arc::new(verifier)),
                // Plain http upstreams work without any.
                Err(error) => {
                    tracing::warn!(%error, "no certificate authority is trusted");
                    builder.with_root_certificates(RootCertStore::empty())
                }
            };
            builder.with_no_client_auth()
        };
        self.client.get_or_init(build).clone()
    }

    pub(super) fn read(field: &Field) -> Result<Self, Mistake> {
        let added = certificates(field, &field.pem()?)?;
        let (_, unusable) = RootCertStore::empty().add_parsable_certificates(added.clone());
        if unusable > 0 {
            return Err(field.must_be("X.509 certificates, but one of them is damaged"));
        }
        Ok(Self {
            added: added.into(),
            client: Arc::default(),
        })
    }
}

impl PartialEq for Trust {
    fn eq(&self, other: &Self) -> bool {
        self.added == other.added
    }
}

impl Eq for Trust {}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trust(system + {})", self.added.len())
    }
}

/// An application's certificate, as far as signing an assertion needs it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientCertificate {
    pub sha256: [u8; 32],
    pub expires: Option<Timestamp>,
    /// PEM that starts with the certificate's RSA key.
    pub key: Secret,
}

impl ClientCertificate {
    /// The key stands in the certificate's own file unless `key` names another.
    pub(super) fn read(certificate: &Field, key: Option<&Field>) -> Result<Self, Mistake> {
        let pem = certificate.pem()?;
        let chain = certificates(certificate, &pem)?;
        let (key, pem) = match key {
            Some(key) => (key, key.pem()?),
            None => (certificate, pem),
        };
        let signer = provider()
            .key_provider
            .load_private_key(private_key(key, &pem)?)
            .ok()
            .filter(|signer| signer.algorithm() == SignatureAlgorithm::RSA)
            .ok_or_else(|| key.fault("Entra needs an RSA key of 2048 bits or more; make one"))?;
        // Exports differ in the order of their chain.
        let own = chain
            .into_iter()
            .find(|der| {
                let pair = CertifiedKey::new(vec![der.clone()], signer.clone());
                pair.keys_match().is_ok()
            })
            .ok_or_else(|| key.fault(MISMATCH))?;
        let pem = pem.expose();
        let (before, _) = pem.split_once("PRIVATE KEY-----").unwrap_or_default();
        Ok(Self {
            sha256: Sha256::digest(&own).into(),
            expires: expiry::of_certificate(&own),
            key: Secret::new(&pem[before.rfind("-----BEGIN").unwrap_or(0)..]),
        })
    }
}

const DEFAULTS_AGREE: &str = "the default provider supports the default TLS versions";
const MISMATCH: &str = "the private key does not belong to the certificate; use the matching pair";

/// With the end of its certificate.
pub(super) fn read_server(
    field: &Field,
) -> Result<(Arc<ServerConfig>, Option<Timestamp>), Mistake> {
    let table = field.table(&["certificate", "key"])?;
    let certificate = table.require("certificate", "\"cert.pem\"")?;
    let key = table.require("key", "\"key.pem\"")?;
    let chain = certificates(certificate, &certificate.pem()?)?;
    let expires = chain.first().and_then(|own| expiry::of_certificate(own));
    let mut server = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(DEFAULTS_AGREE)
        .with_no_client_auth()
        .with_single_cert(chain, private_key(key, &key.pem()?)?)
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => key.fault(MISMATCH),
            _ => table.fault(format!(
                "this certificate and key cannot serve TLS: {error}"
            )),
        })?;
    server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok((server.into(), expires))
}

fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

fn certificates(field: &Field, pem: &Secret) -> Result<Vec<CertificateDer<'static>>, Mistake> {
    CertificateDer::pem_slice_iter(pem.expose().as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| field.must_be("a PEM file with a BEGIN CERTIFICATE section"))
}

fn private_key(field: &Field, pem: &Secret) -> Result<PrivateKeyDer<'static>, Mistake> {
    PrivateKeyDer::from_pem_slice(pem.expose().as_bytes()).map_err(|_| {
        field.must_be("a PEM file with a BEGIN PRIVATE KEY section that has no password")
    })
}
