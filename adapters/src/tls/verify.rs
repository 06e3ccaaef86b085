//! Judging a server's certificate, in the cases that the web's rules do not allow for.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, TbsCertificate, Version};

#[derive(Debug)]
pub(super) enum Trust {
    /// What `verify=verify_none` asks for: encryption, with whoever answers.
    Anybody,
    /// The certificates of a file, as authorities and each as itself.
    File { authorities: Arc<WebPkiServerVerifier>, certificates: Vec<CertificateDer<'static>> },
}

/// Whatever it trusts, the server must prove that it holds the certificate's key.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) trust: Trust,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

fn parse(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, Error> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate().clone())
}

/// The certificate if it is of version 1, from which rustls cannot take a key.
fn version_1(certificate: &CertificateDer<'_>) -> Option<TbsCertificate> {
    parse(certificate).ok().filter(|parsed| parsed.version() == Version::V1)
}

/// Checks the dates and the name of a certificate that is trusted as it is.
fn verify_exact(
    certificate: &CertificateDer<'_>,
    name: &ServerName<'_>,
    time: UnixTime,
) -> Result<ServerCertVerified, Error> {
    let parsed = parse(certificate)?;
    let [not_before, not_after] = [parsed.validity().not_before, parsed.validity().not_after]
        .map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
    if time < not_before {
        return Err(CertificateError::NotValidYetContext { time, not_before }.into());
    }
    if time > not_after {
        return Err(CertificateError::ExpiredContext { time, not_after }.into());
    }
    if parsed.extensions().into_iter().flatten().any(|found| found.extn_id == SubjectAltName::OID) {
        verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
    } else {
        verify_common_name(&parsed, name)?;
    }
    Ok(ServerCertVerified::assertion())
}

/// `openssl req -x509` writes no alternative name unless it is told to, and OpenSSL then reads this.
fn verify_common_name(certificate: &TbsCertificate, name: &ServerName<'_>) -> Result<(), Error> {
    let attributes = certificate.subject().iter();
    let presented = Vec::from_iter(
        attributes
            .filter(|attribute| attribute.oid == COMMON_NAME)
            .map(|attribute| String::from_utf8_lossy(attribute.value.value()).into_owned()),
    );
    if presented.iter().any(|common| common.eq_ignore_ascii_case(&name.to_str())) {
        return Ok(());
    }
    Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented }.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Trust::File { authorities, certificates } = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        match authorities.verify_server_cert(certificate, intermediates, name, ocsp_response, now) {
            Err(_) if certificates.contains(certificate) => verify_exact(certificate, name, now),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(old) = version_1(certificate) else {
            return verify_tls12_signature(message, certificate, signed, &self.algorithms);
        };
        let key = old.subject_public_key_info().subject_public_key.raw_bytes();
        // In TLS 1.2 a scheme does not name the curve, so it has several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        schemes
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(old) = version_1(certificate) else {
            return verify_tls13_signature(message, certificate, signed, &self.algorithms);
        };
        let key =
            old.subject_public_key_info().to_der().map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
