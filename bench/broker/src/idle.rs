//! What idle connections cost a server, which runs in a process of its own.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use amqp_sansio::client::Event;
use amqp_sansio::{ClientConfig, ServerConfig};
use amqp_sansio_adapters::{Result, ServerOptions};
use amqp_sansio_broker::Broker;

use crate::program::Program;
use crate::raw::Raw;

const COUNT: usize = 10_000;
/// Long enough for a forgotten handshake timer to fire.
const WATCH: Duration = Duration::from_secs(12);

pub fn compare() {
    println!("{COUNT} idle connections with a channel each, which needs `ulimit -n` above that");
    println!("(target: under 16 KiB each, and no wake-ups but heartbeats)");
    for server in ["broker", "adapter"] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let program = Program::start(command.arg(format!("serve-{server}")));
        let process = Path::new("/proc").join(program.child.id().to_string());
        let open = |_| {
            let mut raw = Raw::open(&program.address, &ClientConfig::new());
            raw.until(|event| matches!(event, Event::ChannelOpened(_)));
            raw.socket
        };
        // The first one pays for what they all share.
        let (began, _first, before) = (Instant::now(), open(0), status(&process, "VmRSS:"));
        let sockets = Vec::from_iter((0..COUNT).map(open));
        std::thread::sleep(Duration::from_millis(500));

        let wake_ups = || -> usize {
            let threads = process.join("task").read_dir().unwrap();
            threads.map(|thread| status(&thread.unwrap().path(), "voluntary_ctxt_switches:")).sum()
        };
        let earlier = wake_ups();
        std::thread::sleep(WATCH);
        let woken = wake_ups() - earlier;
        assert!(began.elapsed() < ServerConfig::new().heartbeat / 2, "heartbeats have begun");
        let each = (status(&process, "VmRSS:") - before) as f64 / COUNT as f64;
        for socket in &sockets {
            socket.set_nonblocking(true).unwrap();
            assert!(socket.peek(&mut [0]).is_err(), "every connection must still be open");
        }
        println!("  {server:<8} {each:.1} KiB each, {woken} wake-ups in {WATCH:?}");
        // Whoever closes first keeps its port for a minute, and the server has only one.
        drop(program);
    }
    println!();
}

fn status(task: &Path, field: &str) -> usize {
    let text = std::fs::read_to_string(task.join("status")).unwrap();
    text.split_whitespace().skip_while(|word| *word != field).nth(1).unwrap().parse().unwrap()
}

pub async fn serve_broker() {
    let broker = Broker::start().unwrap();
    println!("listening on {}", broker.address());
    std::future::pending().await
}

pub async fn serve_adapter() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("listening on {}", listener.local_addr().unwrap());
    let options = ServerOptions::new();
    while let Ok((socket, _)) = listener.accept().await {
        let connection = amqp_sansio_adapters::tokio::accept(socket, &options).unwrap();
        tokio::spawn(async move {
            connection.authenticate(|_| true).await?;
            connection.accept_virtual_host()?;
            while connection.recv().await?.is_some() {}
            Result::<()>::Ok(())
        });
    }
}
