use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::*;

/// A private authority, with a server's and a client's certificate, in PEM files.
pub struct Authority {
    directory: TempDir,
    pub client_certificate: Vec<u8>,
}

impl Authority {
    pub fn new() -> Self {
        Self::with_line_end("\n")
    }

    pub fn with_line_end(line_end: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let write = |name: &str, pem: String| {
            let text: String = pem.lines().flat_map(|line| [line, line_end]).collect();
            std::fs::write(directory.path().join(name), text).unwrap();
        };
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write("ca.pem", issuer.pem());

        let issue = |owner: &str, name: &str| {
            let key = KeyPair::generate().unwrap();
            let params = CertificateParams::new([name.to_owned()]).unwrap();
            let certificate = params.signed_by(&key, &issuer).unwrap();
            write(&format!("{owner}.pem"), certificate.pem());
            write(&format!("{owner}.key"), key.serialize_pem());
            certificate.der().to_vec()
        };
        issue("server", "127.0.0.1");
        Self { client_certificate: issue("client", "client.test"), directory }
    }

    pub fn path(&self, file: &str) -> std::path::PathBuf {
        self.directory.path().join(file)
    }

    /// A parameter of a URI that names one of the files.
    pub fn parameter(&self, name: &str, file: &str) -> String {
        let path = self.path(file).into_os_string().into_encoded_bytes();
        format!("{name}={}", path.iter().map(|byte| format!("%{byte:02x}")).collect::<String>())
    }

    /// The URI of a client that trusts this authority alone.
    pub fn uri(&self, address: &str) -> String {
        format!("amqps://{address}?{}", self.parameter("cacertfile", "ca.pem"))
    }

    pub fn secure(&self, options: ServerOptions, asks_for_certificate: bool) -> ServerOptions {
        let [chain, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|file| self.path(file));
        options.tls_files(chain, key, asks_for_certificate.then_some(&*ca)).unwrap()
    }
}
