//! Moves bytes between streams and the model, on the broker's one thread.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use amqp_sansio::{Instant, Output};
use async_executor::Executor;
use async_io::{Async, Timer};
use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use rustc_hash::FxHashMap;

use crate::{Config, ConnectionId, Model};

/// How long a stopping broker goes on writing its closes.
const FAREWELL: Duration = Duration::from_millis(250);

thread_local! {
    /// Smaller than a typical window of publishes, so that a client can work on the first confirms
    /// and deliveries while the rest is being read.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 32 << 10]);
}

pub(crate) struct Shared {
    state: Mutex<State>,
    origin: std::time::Instant,
}

struct State {
    model: Model,
    pumps: FxHashMap<ConnectionId, Waker>,
    /// The timekeeper, and when it will wake by itself.
    clock: Option<(Waker, Option<Instant>)>,
    stopping: bool,
}

impl Shared {
    pub(crate) fn new(model: Model) -> Arc<Self> {
        let state = State { model, pumps: FxHashMap::default(), clock: None, stopping: false };
        Arc::new(Self { state: Mutex::new(state), origin: std::time::Instant::now() })
    }

    /// Works on the model at the present time, and wakes the tasks that this concerns.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Model) -> T) -> T {
        self.with_state(|state| work(&mut state.model))
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.model.set_time(self.origin.elapsed().into());
        let result = work(&mut state);
        let State { model, pumps, clock, stopping } = &mut *state;
        // These wakers only put tasks in the broker's own queue, so they may run under the lock.
        std::iter::from_fn(|| model.next_ready())
            .filter_map(|id| pumps.remove(&id))
            .for_each(Waker::wake);
        let is_sooner = |armed: Option<Instant>| {
            model.deadline().is_some_and(|at| armed.is_none_or(|armed| at < armed))
        };
        if let Some((waker, _)) = clock.take_if(|(_, armed)| *stopping || is_sooner(*armed)) {
            waker.wake();
        }
        result
    }

    pub(crate) fn stop(&self) {
        self.with_state(|state| {
            state.model.shut_down();
            state.stopping = true;
        });
    }

    /// Runs the model's timers until the broker has stopped and said so to its clients.
    pub(crate) async fn keep_time(&self) {
        let mut timer = Timer::never();
        poll_fn(|cx| {
            loop {
                let deadline = self.with_state(|state| {
                    let deadline = state.model.deadline();
                    state.clock = Some((cx.waker().clone(), deadline));
                    (!state.stopping).then_some(deadline)
                });
                let Some(deadline) = deadline else { return Poll::Ready(()) };
                let Some(at) = deadline.and_then(|at| self.origin.checked_add(at - Instant::ZERO))
                else {
                    return Poll::Pending;
                };
                timer.set_at(at);
                std::task::ready!(timer.poll(cx));
            }
        })
        .await;
        let give_up = std::time::Instant::now() + FAREWELL;
        while self.with(|model| model.has_unwritten_output()) && std::time::Instant::now() < give_up
        {
            Timer::after(Duration::from_millis(1)).await;
        }
    }
}

pub(crate) async fn accept(
    listener: Async<TcpListener>,
    config: Config,
    shared: Arc<Shared>,
    executor: &Executor<'static>,
) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                executor.spawn(greet(socket, peer, config.clone(), shared.clone())).detach()
            }
            Err(error) => {
                // Such as too many open files, which trying again at once would not mend.
                tracing::warn!(%error, "cannot accept a connection");
                Timer::after(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn greet(socket: Async<TcpStream>, peer: SocketAddr, _config: Config, shared: Arc<Shared>) {
    let _ = socket.get_ref().set_nodelay(true);
    #[cfg(feature = "tls")]
    if let Some(tls) = _config.tls {
        let timeout = async {
            Timer::after(_config.server.handshake_timeout).await;
            Err(io::ErrorKind::TimedOut.into())
        };
        return match Box::pin(futures_rustls::TlsAcceptor::from(tls).accept(socket).or(timeout))
            .await
        {
            Ok(stream) => serve(Box::new(stream), Some(peer), shared).await,
            Err(error) => tracing::info!(%peer, %error, "TLS handshake failed"),
        };
    }
    serve(socket, Some(peer), shared).await;
}

pub(crate) fn serve<S>(
    stream: S,
    peer: Option<SocketAddr>,
    shared: Arc<Shared>,
) -> impl Future<Output = ()>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let id = shared.with(|model| model.connect(peer));
    let mut pump = Pump { id, stream, batch: Output::default(), unflushed: 0, shared };
    poll_fn(move |cx| pump.poll(cx).map(drop))
}

struct Pump<S> {
    id: ConnectionId,
    stream: S,
    batch: Output,
    unflushed: usize,
    shared: Arc<Shared>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Pump<S> {
    /// One write and one read, so that no connection starves the others.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let id = self.id;
        let (wants_input, is_finished) = self.shared.with_state(|state| {
            if self.batch.is_empty() {
                state.model.take_output(id, &mut self.batch);
            }
            state.pumps.insert(id, cx.waker().clone());
            (state.model.wants_input(id), state.model.is_finished(id))
        });
        if is_finished {
            let _ = Pin::new(&mut self.stream).poll_close(cx);
            return Poll::Ready(Ok(()));
        }
        // A client that has gone may still have sent something, so read before failing.
        let written = self.write(cx);
        let has_read = wants_input && self.read(cx)?;
        if has_read || written? {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn write(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        let mut stream = Pin::new(&mut self.stream);
        while !self.batch.is_empty() {
            let slices = Vec::from_iter(self.batch.chunks().take(64).map(IoSlice::new));
            let Poll::Ready(count) = stream.as_mut().poll_write_vectored(cx, &slices)? else {
                return Ok(false);
            };
            self.batch.advance(count);
            self.unflushed += count;
        }
        if self.unflushed == 0 || stream.poll_flush(cx)?.is_pending() {
            return Ok(false);
        }
        self.shared
            .with(|model| model.advance_output(self.id, std::mem::take(&mut self.unflushed)));
        Ok(true)
    }

    fn read(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        READ_BUFFER.with_borrow_mut(|buffer| {
            match Pin::new(&mut self.stream).poll_read(cx, buffer)? {
                Poll::Ready(0) => Err(io::ErrorKind::UnexpectedEof.into()),
                Poll::Ready(count) => {
                    self.shared.with(|model| model.receive(self.id, &buffer[..count]));
                    Ok(true)
                }
                Poll::Pending => Ok(false),
            }
        })
    }
}

impl<S> Drop for Pump<S> {
    fn drop(&mut self) {
        self.shared.with_state(|state| {
            state.pumps.remove(&self.id);
            state.model.disconnect(self.id);
        });
    }
}
