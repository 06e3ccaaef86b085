//! Connects over TLS, trusting a private authority, and with a client certificate if one is given.
//!
//! `AMQP_URL=amqps://broker.example.com cargo run --example tls -- ca.pem [client.pem client.key]`
//!
//! The URI can say the same by itself:
//! `amqps://host?cacertfile=ca.pem&certfile=client.pem&keyfile=client.key&auth_mechanism=external`.
//! With no `cacertfile`, the system's roots are trusted.

use amqp_sansio_adapters::{Auth, Uri};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut uri: Uri =
        std::env::var("AMQP_URL").map_err(|_| "set AMQP_URL to an amqps:// URL")?.parse()?;
    let tls = uri.tls.as_mut().ok_or("AMQP_URL must begin with amqps://")?;

    let mut files = std::env::args().skip(1);
    tls.ca_file = files.next().or(tls.ca_file.take());
    if let Some(certificate) = files.next() {
        (tls.certificate_file, tls.key_file) = (Some(certificate), files.next());
        // The certificate says who the client is, so no password is sent.
        uri.config.auth = vec![Auth::External];
    }

    let connection = amqp_sansio_adapters::tokio::connect(&uri).await?;
    println!("connected to {uri}");
    Ok(connection.close().await?)
}
