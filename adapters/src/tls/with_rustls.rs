use std::io;
use std::path::Path;
use std::sync::Arc;

use amqp_sansio::{TlsParameters, Uri};
use futures_rustls::{TlsAcceptor, TlsConnector};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::setup_error;
use super::verify::AnyCertificate;
use crate::Result;
use crate::engine::{BoxStream, unblock};

#[derive(Clone, Default)]
pub(crate) struct ClientSettings {
    pub(crate) config: Option<Arc<ClientConfig>>,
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
            return match self.config {
                None => Ok(Connector(None)),
                Some(_) => {
                    Err(setup_error("a TLS configuration needs a URI that begins with amqps://"))
                }
            };
        };
        let name = parameters.server_name.as_deref();
        let name = ServerName::try_from(name.unwrap_or(&uri.host).to_owned())
            .map_err(|_| setup_error("the server's name is not a valid DNS name or address"))?;
        let config = match self.config.clone() {
            Some(config) => config,
            None => Arc::new(unblock(move || client_config(&parameters)).await??),
        };
        Ok(Connector(Some((config, name))))
    }
}

impl Connector {
    pub(crate) async fn secure(self, stream: BoxStream) -> io::Result<BoxStream> {
        let Some((config, name)) = self.0 else { return Ok(stream) };
        Ok(Box::pin(TlsConnector::from(config).connect(name, stream).await?))
    }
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

fn client_config(parameters: &TlsParameters) -> Result<ClientConfig> {
    if parameters.key_password.is_some() {
        return Err(setup_error(
            "encrypted keys are not supported; decrypt the keyfile and drop `password`",
        ));
    }
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(setup_error)?;
    let builder = match &parameters.ca_file {
        _ if parameters.skip_verification => {
            tracing::warn!("verify=verify_none: the broker's certificate is not checked");
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(provider())))
        }
        Some(path) => builder.with_root_certificates(read_roots(path.as_ref())?),
        None => builder.with_root_certificates(system_roots()?),
    };
    let mut config = match (&parameters.certificate_file, &parameters.key_file) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => return Err(setup_error("keyfile is given without certfile")),
        // One file may hold both.
        (Some(chain), key) => {
            let key = read_key(key.as_ref().unwrap_or(chain).as_ref())?;
            builder.with_client_auth_cert(read_chain(chain.as_ref())?, key).map_err(setup_error)?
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
            let verifier =
                WebPkiClientVerifier::builder_with_provider(read_roots(path)?.into(), provider());
            builder.with_client_cert_verifier(verifier.build().map_err(setup_error)?)
        }
    };
    builder.with_single_cert(read_chain(chain)?, read_key(key)?).map_err(setup_error)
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

fn read_roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in read_chain(path)? {
        roots.add(certificate).map_err(|error| setup_error(format_args!("{path:?}: {error}")))?;
    }
    Ok(roots)
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(chain) if chain.is_empty() => {
            Err(setup_error(format_args!("{path:?} holds no PEM certificate")))
        }
        Ok(chain) => Ok(chain),
        Err(error) => {
            Err(setup_error(format_args!("cannot read certificates from {path:?}: {error}")))
        }
    }
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    // Other errors can quote the file, which is secret.
    PrivateKeyDer::from_pem_file(path).map_err(|error| match error {
        rustls::pki_types::pem::Error::Io(error) => {
            setup_error(format_args!("cannot read {path:?}: {error}"))
        }
        _ => setup_error(format_args!("{path:?} holds no unencrypted PEM private key")),
    })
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
