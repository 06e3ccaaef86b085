/// Writes an async runtime's `connect` and `accept`, around the `spawn` in its module.
macro_rules! entry_points {
    ($runtime:expr, $tcp:ty, $bound:path $(| $more:tt)*, $adapt:expr) => {
        /// Connects to the broker that a URI or [`Options`](crate::Options) name.
        ///
        /// Cancel-safe: a connection that nobody gets is closed.
        pub async fn connect(options: impl $crate::IntoOptions) -> $crate::Result<$crate::Connection> {
            let (connection, driver) = $crate::Connection::dial($runtime, options)?;
            spawn(driver);
            connection.opened().await.map(|()| connection)
        }

        /// Gives a connection at once, for a service that may start before its broker. It connects in the
        /// background for as long as that takes, and each attempt is an [event](crate::Connection::events).
        ///
        /// Calls wait up to the call timeout, and go out with the end of the handshake. This fails only if
        /// the options are malformed.
        pub fn connect_lazy(options: impl $crate::IntoOptions) -> $crate::Result<$crate::Connection> {
            let (connection, driver) = $crate::Connection::dial($runtime, options.into_options()?.lazy())?;
            spawn(driver);
            Ok(connection)
        }

        /// Like [`connect`], over a stream of the caller's own. An `amqps` URI puts TLS on top of it.
        ///
        /// Cancel-safe.
        pub async fn connect_stream(
            stream: impl $bound $(+ $more)*,
            options: impl $crate::IntoOptions,
        ) -> $crate::Result<$crate::Connection> {
            let (connection, driver) = $crate::Connection::over($runtime, $adapt(stream), options)?;
            spawn(driver);
            connection.opened().await.map(|()| connection)
        }

        /// Serves a client that has connected. The handshakes run in the background, so this can be
        /// called from the accepting loop.
        pub fn accept(socket: $tcp, options: &$crate::ServerOptions) -> $crate::Result<$crate::ServerConnection> {
            $crate::engine::configure((&socket).into())?;
            accept_stream(socket, options)
        }

        /// Like [`accept`], over any stream.
        pub fn accept_stream(
            stream: impl $bound $(+ $more)*,
            options: &$crate::ServerOptions,
        ) -> $crate::Result<$crate::ServerConnection> {
            let (connection, driver) = $crate::ServerConnection::over($runtime, $adapt(stream), options)?;
            spawn(driver);
            Ok(connection)
        }
    };
}

pub(crate) use entry_points;
