//! RabbitMQ's own TLS listener. `scripts/with-rabbitmq` says which certificate it shows to whom.

use std::sync::Arc;

use amqp_sansio_adapters::rustls::pki_types::CertificateDer;
use amqp_sansio_adapters::rustls::pki_types::pem::PemObject;
use amqp_sansio_adapters::rustls::{self, ClientConfig, RootCertStore};

use super::*;
use crate::rabbitmq::{pem, tls_port};

fn amqps(target: &Target, host: &str, query: &str) -> Options {
    target.options_at(&format!("amqps://{host}:{}?{query}", tls_port()))
}

/// Options that trust the private authority, with further parameters.
fn trusting(target: &Target, host: &str, query: &str) -> Options {
    amqps(target, host, &format!("cacertfile={}&{query}", pem("ca.pem")))
}

async fn assert_works(options: Options) {
    echo_bodies(options, &[100]).await;
}

async fn assert_distrusted(options: Options, why: &str) {
    assert_matches!(&err!(connect(options)), Error::Connect { cause, .. } if cause.to_string().contains(why));
}

pub async fn tls_trusts_only_the_given_authority(target: Target) {
    assert_works(trusting(&target, "127.0.0.1", "")).await;
    let other = format!("cacertfile={}", pem("other-ca.pem"));
    assert_distrusted(amqps(&target, "127.0.0.1", &other), "UnknownIssuer").await;
    assert_works(amqps(&target, "127.0.0.1", &format!("{other}&verify=verify_none"))).await;
}

pub async fn tls_refuses_a_certificate_for_another_name(target: Target) {
    assert_distrusted(
        trusting(&target, "127.0.0.1", "server_name_indication=wrong.test"),
        "not valid for name",
    )
    .await;
}

pub async fn tls_sends_the_server_name_unless_told_not_to(target: Target) {
    assert_works(trusting(&target, "127.0.0.1", "server_name_indication=named.test")).await;
    // Asking for localhost brings a certificate for another name; not asking brings the right one.
    assert_distrusted(trusting(&target, "localhost", ""), "named.test").await;
    assert_works(trusting(&target, "localhost", "server_name_indication=disable")).await;
}

pub async fn tls_takes_the_callers_rustls_config(target: Target) {
    for version in [&rustls::version::TLS12, &rustls::version::TLS13] {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(pem("ca.pem")).unwrap()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
        let config = builder.unwrap().with_root_certificates(roots).with_no_client_auth();
        assert_works(amqps(&target, "127.0.0.1", "").tls_config(config)).await;
    }
}

pub async fn tls_runs_over_a_stream_of_the_callers_own(target: Target) {
    let socket = ok!(TcpStream::connect(("127.0.0.1", tls_port())));
    let options = trusting(&target, "127.0.0.1", "server_name_indication=named.test");
    let connection = ok!(connect_stream(socket, options));
    assert!(ok!(connection.open_channel()).is_open());
    ok!(connection.close());
}

pub async fn a_client_certificate_logs_in_with_external(target: Target) {
    let external = |query: &str| {
        trusting(&target, "127.0.0.1", &format!("auth_mechanism=external&{query}"))
            .credentials("nobody", "unused")
    };
    assert_works(external(&format!(
        "certfile={}&keyfile={}",
        pem("client.pem"),
        pem("client.key")
    )))
    .await;
    assert_closed_by_broker(&err!(connect(external(""))), 403, "EXTERNAL");
}

pub async fn large_bodies_cross_tls_with_nothing_to_push_them(target: Target) {
    let sizes = [48 << 10, (64 << 10) - 1, 64 << 10, 200 << 10, 1 << 20, 5 << 20, 8 << 20];
    echo_bodies(trusting(&target, "127.0.0.1", "heartbeat=0"), &sizes).await;
}

pub async fn a_close_right_after_a_large_publish_over_tls_loses_nothing(target: Target) {
    let (_, observer, queue) = start(&target).await;
    let connection = ok!(connect(trusting(&target, "127.0.0.1", "")));
    let channel = ok!(connection.open_channel_without_confirms());
    ok!(channel.publish("", &queue, vec![7; 6 << 20]));
    ok!(connection.close());
    assert_eq!(receive(&mut ok!(observer.consume(&queue))).await.body().len(), 6 << 20);
}
