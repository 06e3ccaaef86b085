//! The one TLS integration, which wraps any runtime's stream.

#[cfg(feature = "tls")]
mod verify;
#[cfg(feature = "tls")]
mod with_rustls;

#[cfg(feature = "tls")]
pub use with_rustls::server_config;
#[cfg(feature = "tls")]
pub(crate) use with_rustls::*;
#[cfg(not(feature = "tls"))]
pub(crate) use without::*;

use crate::Error;

fn setup_error(text: impl std::fmt::Display) -> Error {
    Error::TlsSetup(text.to_string().into())
}

#[cfg(not(feature = "tls"))]
mod without {
    use std::io;

    use amqp_sansio::Uri;

    use crate::Result;
    use crate::engine::BoxStream;

    #[derive(Clone, Debug, Default)]
    pub(crate) struct ClientSettings {}

    #[derive(Clone, Debug, Default)]
    pub(crate) struct ServerSettings {}

    pub(crate) struct Connector;

    impl ClientSettings {
        pub(crate) async fn connector(&self, uri: &Uri) -> Result<Connector> {
            match uri.tls {
                None => Ok(Connector),
                Some(_) => Err(super::setup_error("amqps:// needs the `tls` feature")),
            }
        }
    }

    impl Connector {
        pub(crate) async fn secure(self, stream: BoxStream) -> io::Result<BoxStream> {
            Ok(stream)
        }
    }

    impl ServerSettings {
        pub(crate) async fn secure(
            self,
            stream: BoxStream,
        ) -> io::Result<(BoxStream, Vec<Vec<u8>>)> {
            Ok((stream, Vec::new()))
        }
    }
}
