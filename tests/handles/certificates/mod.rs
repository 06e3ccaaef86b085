//! Certificates as OpenSSL 3.0 makes them by default. The files are for `broker.test`, last a hundred
//! years, and share `server.key`, which guards nothing:
//!
//! | File | Made by |
//! |---|---|
//! | `self_signed.pem`, `authority.pem` | `openssl req -x509 -subj /CN=...` |
//! | `version_1.pem` | `openssl x509 -req -CA authority.pem` |

use std::path::{Path, PathBuf};
use std::sync::Arc;

use amqp_sansio_adapters::rustls::pki_types::pem::PemObject;
use amqp_sansio_adapters::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use amqp_sansio_adapters::rustls::sign::{CertifiedKey, SingleCertAndKey};
use amqp_sansio_adapters::rustls::{self, ALL_VERSIONS};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, date_time_ymd};
use tempfile::TempDir;

use crate::support::*;

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/handles/certificates").join(name)
}

fn trusting(host: &str, path: &Path) -> Options {
    options_for(&format!("amqps://{host}")).tls_ca_file(path)
}

fn unverified() -> Options {
    options_for("amqps://other.test?verify=verify_none")
}

/// Connects over each version of TLS. The server is made by hand, since ours checks its own files.
async fn connect_to(certificate: &Path, key: &Path, options: Options) -> Vec<Result<Connection>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(key).unwrap());
    let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
    let identity = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap())));
    let mut results = Vec::new();
    for version in ALL_VERSIONS {
        let builder = rustls::ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_protocol_versions(&[version]).unwrap().with_no_client_auth();
        let config = Arc::new(builder.with_cert_resolver(identity.clone()));
        let (near, far) = duplex(PIPE);
        let server = accept_stream(far, &ServerOptions::new().tls_config(config)).unwrap();
        results.push(join!(connect_stream(near, &options), admit(&server)).0);
    }
    results
}

async fn assert_accepted(certificate: &Path, options: Options) {
    for result in connect_to(certificate, &file("server.key"), options).await {
        result.unwrap();
    }
}

async fn assert_refused(certificate: &Path, options: Options, text: &str) {
    for result in connect_to(certificate, &file("server.key"), options).await {
        assert_says(result, text);
    }
}

/// A self-signed authority with the common name `broker.test` and the alternative name `alt.test`.
fn self_signed(directory: &TempDir, from_year: i32, to_year: i32) -> PathBuf {
    let key = KeyPair::from_pem(&std::fs::read_to_string(file("server.key")).unwrap()).unwrap();
    let mut params = CertificateParams::new(["alt.test".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "broker.test");
    params.not_before = date_time_ymd(from_year, 1, 1);
    params.not_after = date_time_ymd(to_year, 1, 1);
    let path = directory.path().join(format!("{from_year}-{to_year}.pem"));
    std::fs::write(&path, params.self_signed(&key).unwrap().pem()).unwrap();
    path
}

#[test]
fn a_certificate_that_is_given_as_the_authority_is_trusted_under_its_own_name() {
    in_real_time(async || {
        for path in ["self_signed.pem", "version_1.pem"].map(file) {
            assert_accepted(&path, trusting("Broker.test", &path)).await;
            assert_refused(&path, trusting("other.test", &path), "not valid for name").await;
        }
    });
}

#[test]
fn its_alternative_names_take_the_place_of_its_common_name() {
    in_real_time(async || {
        let directory = TempDir::new().unwrap();
        let path = self_signed(&directory, 2000, 2200);
        assert_accepted(&path, trusting("alt.test", &path)).await;
        assert_refused(&path, trusting("broker.test", &path), "not valid for name").await;
    });
}

#[test]
fn its_dates_are_checked() {
    in_real_time(async || {
        let directory = TempDir::new().unwrap();
        for (from, to, text) in [(2000, 2001, "expired"), (2199, 2200, "not valid yet")] {
            let path = self_signed(&directory, from, to);
            assert_refused(&path, trusting("alt.test", &path), text).await;
        }
    });
}

#[test]
fn another_self_signed_certificate_for_the_same_name_is_refused_with_advice() {
    in_real_time(async || {
        let directory = TempDir::new().unwrap();
        let options = trusting("broker.test", &self_signed(&directory, 2000, 2200));
        assert_refused(&file("self_signed.pem"), options, "that very certificate").await;
    });
}

#[test]
fn a_version_1_certificate_is_accepted_unverified_and_otherwise_refused_with_advice() {
    in_real_time(async || {
        let path = file("version_1.pem");
        assert_accepted(&path, unverified()).await;
        for text in ["version 1", "subjectAltName"] {
            assert_refused(&path, trusting("broker.test", &file("authority.pem")), text).await;
        }
    });
}

#[test]
fn a_server_without_the_certificates_key_is_refused() {
    in_real_time(async || {
        let stranger = Authority::new();
        for path in ["self_signed.pem", "version_1.pem"].map(file) {
            for options in [trusting("broker.test", &path), unverified()] {
                for result in connect_to(&path, &stranger.path("server.key"), options).await {
                    assert_says(result, "invalid peer certificate");
                }
            }
        }
    });
}
