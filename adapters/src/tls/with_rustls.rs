use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use amqp_sansio::session::Level;
use amqp_sansio::{TlsParameters, Uri};
use futures_rustls::{TlsAcceptor, TlsConnector};
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::setup_error;
use super::verify::{Trust, Verifier};
use crate::Result;
use crate::engine::{BoxStream, background, unblock};

#[derive(Clone, Default)]
pub(crate) struct ClientSettings {
    pub(crate) config: Option<Arc<ClientConfig>>,
    pub(crate) ca_file: Option<PathBuf>,
    /// The certificate chain and its key.
    pub(crate) identity_files: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Default)]
pub(crate) struct ServerSettings {
    pub(crate) config: Option<Arc<ServerConfig>>,
}

/// `None` for a plain connection.
pub(crate) struct Connector(Option<(Arc<ClientConfig>, ServerName<'static>)>);

impl ClientSettings {
    /// Files are read anew for each connection, so a renewed certificate is picked up.
    pub(crate) async fn connector(&self, uri: &Uri) -> Result<Connector> {
        let Some(parameters) = uri.tls.clone() else {
            return match self {
                Self { config: None, ca_file: None, identity_files: None } => Ok(Connector(None)),
                _ => Err(setup_error("a TLS configuration needs a URI that begins with amqps://")),
            };
        };
        let name = parameters.server_name.as_deref();
        let name = ServerName::try_from(name.unwrap_or(&uri.host).to_owned())
            .map_err(|_| setup_error("the server's name is not a valid DNS name or address"))?;
        let config = match self.config.clone() {
            Some(config) => config,
            None => {
                let settings = self.clone();
                Arc::new(unblock(move || client_config(settings, parameters)).await??)
            }
        };
        Ok(Connector(Some((config, name))))
    }
}

impl Connector {
    pub(crate) async fn secure(self, stream: BoxStream) -> io::Result<BoxStream> {
        let Some((config, name)) = self.0 else { return Ok(stream) };
        Ok(Box::pin(TlsConnector::from(config).connect(name, stream).await.map_err(with_advice)?))
    }
}

fn with_advice(error: io::Error) -> io::Error {
    use rustls::CertificateError::{Other, UnknownIssuer};
    use rustls::Error::{InvalidCertificate, InvalidMessage};
    let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(InvalidMessage(_)) => "the port may not be a TLS one, so try amqp:// or port 5671",
        Some(InvalidCertificate(UnknownIssuer)) => "give its authority with cacertfile",
        // rustls has no variants for these two.
        Some(InvalidCertificate(Other(cause))) => match cause.to_string() {
            cause if cause.contains("CaUsedAsEndEntity") => {
                "the server shows an authority's certificate as its own, as `openssl req -x509` \
                 makes them; to trust it, give that very certificate with cacertfile"
            }
            cause if cause.contains("UnsupportedCertVersion") => {
                "the server's certificate is of X.509 version 1, which no authority can vouch for \
                 here; issue it again with a subjectAltName (`openssl x509 -req -extfile`), or \
                 give that very certificate with cacertfile"
            }
            _ => return error,
        },
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {advice}"))
}

impl ServerSettings {
    /// Also gives the client's verified certificates.
    pub(crate) async fn secure(self, stream: BoxStream) -> io::Result<(BoxStream, Vec<Vec<u8>>)> {
        let Some(config) = self.config else { return Ok((stream, Vec::new())) };
        let stream = TlsAcceptor::from(config).accept(stream).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let chain = chain.iter().map(|certificate| certificate.to_vec()).collect();
        Ok((Box::pin(stream), chain))
    }
}

/// Passed explicitly, since rustls panics if a program links two and has picked no default.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn verifier(trust: Trust) -> Arc<Verifier> {
    Arc::new(Verifier { trust, algorithms: provider().signature_verification_algorithms })
}

fn client_config(settings: ClientSettings, parameters: TlsParameters) -> Result<ClientConfig> {
    if parameters.key_password.is_some() {
        return Err(setup_error(
            "encrypted keys are not supported; decrypt the keyfile and drop `password`",
        ));
    }
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(setup_error)?;
    let builder = match settings.ca_file.or(parameters.ca_file.map(PathBuf::from)) {
        _ if parameters.skip_verification => {
            background::log(
                Level::Warn,
                "verify=verify_none: the broker's certificate is not checked",
            );
            builder.dangerous().with_custom_certificate_verifier(verifier(Trust::Anybody))
        }
        Some(path) => {
            builder.dangerous().with_custom_certificate_verifier(verifier(read_trust(&path)?))
        }
        None => builder.with_root_certificates(system_roots()?),
    };
    let named = match (parameters.certificate_file, parameters.key_file) {
        (None, None) => None,
        (None, Some(_)) => return Err(setup_error("keyfile is given without certfile")),
        // One file may hold both.
        (Some(chain), key) => Some((chain.clone().into(), key.unwrap_or(chain).into())),
    };
    let mut config = match settings.identity_files.or(named) {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => {
            with_identity(&chain, &key, |chain, key| builder.with_client_auth_cert(chain, key))?
        }
    };
    config.enable_sni = !parameters.omit_server_name;
    Ok(config)
}

/// A server's rustls configuration, from PEM files: a certificate chain and its key. With
/// `client_ca`, every client must show a certificate that this authority signed.
pub fn server_config(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(setup_error)?;
    let builder = match client_ca {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let roots = roots_of(&read_chain(path)?, path)?;
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
            builder.with_client_cert_verifier(verifier.build().map_err(setup_error)?)
        }
    };
    with_identity(chain, key, |chain, key| builder.with_single_cert(chain, key))
}

fn with_identity<C>(
    chain: &Path,
    key: &Path,
    build: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<C, rustls::Error>,
) -> Result<C> {
    build(read_chain(chain)?, read_key(key)?).map_err(|error| {
        setup_error(format_args!(
            "{chain:?} must be an X.509 v3 certificate for the key in {key:?}: {error}"
        ))
    })
}

fn system_roots() -> Result<RootCertStore> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        return Err(setup_error(
            "the system has no root certificates; name an authority with cacertfile",
        ));
    }
    Ok(roots)
}

fn read_trust(path: &Path) -> Result<Trust> {
    let certificates = read_chain(path)?;
    let roots = roots_of(&certificates, path)?;
    let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
    Ok(Trust::File { authorities: authorities.build().map_err(setup_error)?, certificates })
}

fn roots_of(certificates: &[CertificateDer<'_>], path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates.iter().cloned() {
        roots.add(certificate).map_err(|error| setup_error(format_args!("{path:?}: {error}")))?;
    }
    Ok(roots)
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    chain
        .and_then(
            |chain: Vec<_>| {
                if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
            },
        )
        .map_err(|error| unreadable(path, "PEM certificate", error))
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .map_err(|error| unreadable(path, "unencrypted PEM private key", error))
}

/// The parser's own errors can quote the file, and any of the files may hold a key.
fn unreadable(path: &Path, wanted: &str, error: pem::Error) -> crate::Error {
    match error {
        pem::Error::Io(error) => setup_error(format_args!("cannot read {path:?}: {error}")),
        pem::Error::NoItemsFound => setup_error(format_args!("{path:?} holds no {wanted}")),
        _ => setup_error(format_args!(
            "{path:?} is malformed, or has lost its line breaks; expected: {wanted}"
        )),
    }
}

impl std::fmt::Debug for ClientSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.config.is_some() { "custom" } else { "default" })
    }
}

impl std::fmt::Debug for ServerSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.config.is_some() { "on" } else { "off" })
    }
}
