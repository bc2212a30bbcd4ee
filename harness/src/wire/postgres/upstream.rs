//! The proxy's connection to the real server, with the TLS that the user's URL asks for.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::Session;
use super::frames::{read_sized, sized};
use crate::wire::Upstream;
use crate::wire::proxy::Stream;

const SSL_REQUEST: [u8; 4] = 80_877_103_u32.to_be_bytes();
const GSS_REQUEST: [u8; 4] = 80_877_104_u32.to_be_bytes();

pub struct Endpoint {
    options: PgConnectOptions,
    address: Option<IpAddr>,
    tls: TlsConnector,
}

/// The `hostaddr` of the URL, or else of the environment. It says where to connect, and leaves `host`
/// only the name that a certificate has to bear.
pub fn host_address(options: &PgConnectOptions) -> Option<IpAddr> {
    shown(options, "hostaddr")?.parse().ok()
}

/// The URL form is the only place where sqlx shows some of its settings.
fn shown(options: &PgConnectOptions, name: &str) -> Option<String> {
    let url = options.clone().host("localhost").to_url_lossy();
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}

impl Upstream for Endpoint {
    type Protocol = Session;

    async fn connect(&self, client: &mut TcpStream) -> io::Result<(Box<dyn Stream>, Session)> {
        let mut startup = read_sized(client).await?;
        while startup == SSL_REQUEST || startup == GSS_REQUEST {
            client.write_all(b"N").await?;
            startup = read_sized(client).await?;
        }
        let mut server = self.open().await?;
        server.write_all(&sized(&startup)).await?;
        server.flush().await?;
        Ok((server, Session::default()))
    }
}

impl Endpoint {
    pub fn new(options: &PgConnectOptions) -> io::Result<Self> {
        let tls = Arc::new(tls_config(options).map_err(io::Error::other)?).into();
        Ok(Self { options: options.clone(), address: host_address(options), tls })
    }

    async fn open(&self) -> io::Result<Box<dyn Stream>> {
        let (host, port) = (self.options.get_host(), self.options.get_port());
        let folder = self.options.get_socket().cloned();
        let folder = folder.or_else(|| host.starts_with('/').then(|| host.into()));
        if let (Some(folder), None) = (folder, self.address) {
            let socket = folder.join(format!(".s.PGSQL.{port}"));
            return Ok(Box::new(UnixStream::connect(socket).await?));
        }
        let host = host.trim_matches(['[', ']']);
        let mut stream = match self.address {
            Some(address) => TcpStream::connect((address, port)).await?,
            None => TcpStream::connect((host, port)).await?,
        };
        stream.set_nodelay(true)?;
        let mode = self.options.get_ssl_mode();
        if matches!(mode, PgSslMode::Disable | PgSslMode::Allow) {
            return Ok(Box::new(stream));
        }
        stream.write_all(&sized(&SSL_REQUEST)).await?;
        match stream.read_u8().await? {
            b'S' => {
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                Ok(Box::new(self.tls.connect(name, stream).await?))
            }
            _ if matches!(mode, PgSslMode::Prefer) => Ok(Box::new(stream)),
            _ => Err(io::Error::other("the server does not offer TLS")),
        }
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but sqlx uses it too")]
fn tls_config(
    options: &PgConnectOptions,
) -> Result<rustls::ClientConfig, Box<dyn std::error::Error + Send + Sync>> {
    let file = |name| Some(shown(options, name)?.trim_start_matches("file: ").to_owned());
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mode = options.get_ssl_mode();
    let mut chain = None;
    if matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull) {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match file("sslrootcert") {
            Some(path) => CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        chain = Some(builder.build()?);
    }
    let verifier = SslMode { mode, chain, provider: provider.clone() };
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match (file("sslcert"), file("sslkey")) {
        (Some(certificate), Some(key)) => config.with_client_auth_cert(
            CertificateDer::pem_file_iter(certificate)?.collect::<Result<_, _>>()?,
            PrivateKeyDer::from_pem_file(key)?,
        )?,
        _ => config.with_no_client_auth(),
    })
}

/// Checks a certificate as far as `sslmode` says: not at all, its chain, or its name too.
#[derive(Debug)]
struct SslMode {
    mode: PgSslMode,
    chain: Option<Arc<WebPkiServerVerifier>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for SslMode {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if matches!(self.mode, PgSslMode::VerifyCa) => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            leaf,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            leaf,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
