//! What `sslmode` and its companions ask of TLS.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::Error;
use crate::certificate::has_expired;
use crate::parameters::Parameters;

const VERSION_1: &str = "X.509 version 1 certificates are not supported; \
                         issue it again with a subjectAltName, which makes it version 3";

/// What one attempt to connect does about TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    Off,
    IfOffered,
    Required,
}

#[derive(Clone)]
pub struct Tls {
    /// The second is for a server whose `pg_hba.conf` turns the first away.
    pub attempts: &'static [Encryption],
    roots: Roots,
    checks_name: bool,
}

#[derive(Clone)]
enum Roots {
    /// Any certificate will do.
    Unchecked,
    System,
    Only(String),
}

impl Tls {
    pub fn new(parameters: &Parameters) -> Result<Self, Error> {
        use Encryption::{IfOffered, Off, Required};
        let root = source(parameters, "sslrootcert", "root.crt");
        let is_system = root.as_deref() == Some("system");
        let mode = parameters.get("sslmode");
        let mode = mode.unwrap_or(if is_system { "verify-full" } else { "prefer" });
        let (attempts, roots): (&[_], _) = match (mode, root) {
            ("verify-full", _) if is_system => (&[Required], Roots::System),
            _ if is_system => {
                return Err(Error::settings("sslrootcert=system needs sslmode=verify-full"));
            }
            ("disable", _) => (&[Off], Roots::Unchecked),
            ("allow", _) => (&[Off, Required], Roots::Unchecked),
            ("prefer", _) => (&[IfOffered, Off], Roots::Unchecked),
            ("require", None) => (&[Required], Roots::Unchecked),
            (_, Some(root)) => (&[Required], Roots::Only(root)),
            (_, None) => (&[Required], Roots::System),
        };
        // Anyone can get some certificate from a public authority.
        let checks_name = mode == "verify-full" || matches!(roots, Roots::System);
        Ok(Self { attempts, roots, checks_name })
    }

    /// The files are read each time, since certificates are renewed in them.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but needs no C++ compiler"
    )]
    pub fn config(&self, parameters: &Parameters) -> Result<Arc<ClientConfig>, Error> {
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let roots: Option<Vec<CertificateDer<'static>>> = match &self.roots {
            Roots::Unchecked => None,
            Roots::System => Some(rustls_native_certs::load_native_certs().certs),
            Roots::Only(source) => {
                let mut roots: Vec<CertificateDer> = read_all("sslrootcert", source)?;
                roots.retain(|root| !has_expired(root, Timestamp::now()));
                if roots.is_empty() {
                    return Err(unusable("sslrootcert", "it has expired"));
                }
                Some(roots)
            }
        };
        let chain = roots.as_ref().map(|roots| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let lists = source(parameters, "sslcrl", "root.crl").map(|it| read_all("sslcrl", &it));
            WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone())
                .with_crls(lists.transpose()?.unwrap_or_default())
                .enforce_revocation_expiration()
                .build()
                .map_err(|why| unusable("sslrootcert", why))
        });
        let verifier = Verifier {
            chain: chain.transpose()?,
            roots: roots.unwrap_or_default(),
            checks_name: self.checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let versions = [
            (parameters.get("ssl_min_protocol_version") != Some("TLSv1.3")).then_some(&TLS12),
            (parameters.get("ssl_max_protocol_version") != Some("TLSv1.2")).then_some(&TLS13),
        ];
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions.into_iter().flatten().collect::<Vec<_>>())
            .map_err(|why| unusable("ssl_min_protocol_version", why))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let certificate = source(parameters, "sslcert", "postgresql.crt");
        let mut config = match certificate {
            Some(certificate) if parameters.get("sslcertmode") != Some("disable") => builder
                .with_client_auth_cert(read_all("sslcert", &certificate)?, key(parameters)?)
                .map_err(|why| unusable("sslcert", explain(&why)))?,
            _ => builder.with_no_client_auth(),
        };
        config.enable_sni = parameters.get("sslsni") != Some("0");
        Ok(config.into())
    }
}

/// A parameter's value, or else its usual file.
fn source(parameters: &Parameters, name: &str, usual: &str) -> Option<String> {
    let usual = || Some(parameters.in_home(".postgresql")?.join(usual)).filter(|it| it.exists());
    parameters.get(name).map(str::to_owned).or_else(|| Some(usual()?.to_str()?.to_owned()))
}

fn unusable(parameter: &str, why: impl Display) -> Error {
    Error::Settings(format!("{parameter} cannot be used: {why}"))
}

/// The text of a file. A variable may also hold the text itself.
fn read(parameter: &str, source: &str) -> Result<String, Error> {
    if source.trim_start().starts_with("-----BEGIN") {
        return Ok(source.to_owned());
    }
    let text = std::fs::read_to_string(source);
    let text = text.map_err(|why| unusable(parameter, format_args!("{source}: {why}")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn read_all<T: PemObject>(parameter: &str, source: &str) -> Result<Vec<T>, Error> {
    let text = read(parameter, source)?;
    match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(unusable(parameter, "it is not a PEM file of that kind")),
    }
}

fn key(parameters: &Parameters) -> Result<PrivateKeyDer<'static>, Error> {
    let source = source(parameters, "sslkey", "postgresql.key");
    let text = read("sslkey", &source.ok_or_else(|| Error::settings("sslcert needs sslkey"))?)?;
    if text.contains("ENCRYPTED") {
        return Err(unusable("sslkey", "it is encrypted, and sslpassword is not supported"));
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| unusable("sslkey", "it holds no PEM key"))
}

/// rustls passes these two causes on in a type of another crate, which only its text tells apart.
fn is_caused_by(error: &rustls::Error, cause: &str) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(other))
        if format!("{other:?}").contains(cause))
}

fn explain(error: &rustls::Error) -> String {
    if is_caused_by(error, "UnsupportedCertVersion") { VERSION_1.into() } else { error.to_string() }
}

pub fn failed_handshake(error: io::Error) -> Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    Error::Link(format!("TLS failed: {}", cause.map_or_else(|| error.to_string(), explain)))
}

/// Checks a certificate as far as was asked: not at all, its chain, or its name too.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        // The dates are checked before the rest, and the name after it.
        match chain.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            )) => {}
            // `openssl req -x509` makes a server's certificate its own authority.
            Err(why) if is_caused_by(&why, "CaUsedAsEndEntity") && self.roots.contains(leaf) => {}
            verdict => return verdict,
        }
        if self.checks_name {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
