//! Runs one contender once, in a process of its own, and checks that every message arrived.

use std::io::read_to_string;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use amqp_sansio_adapters::socket2::SockRef;
use amqp_sansio_adapters::{Content, blocking};
use cpu_time::ThreadTime;

use crate::contenders::Contender;
use crate::job::{Job, QUEUE};
use crate::meter::Sample;
use crate::{canned, tls};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Uses the canned server unless there is a broker. A contender that outlasts its `patience` is ended.
pub fn run(
    contender: Contender,
    program: &Path,
    job: &Job,
    broker: Option<&str>,
    patience: Duration,
) -> Result<Sample> {
    let once = || match broker {
        Some(url) => against_broker(contender, program, job, url, patience),
        None => against_canned(contender, program, job, patience),
    };
    // amiquip's I/O thread sometimes dies under load. A peer may try again; ours may not.
    let retries = if contender.is_peer() { 5 } else { 0 };
    let complain = |error: &_| eprintln!("{} tries again: {error}", contender.name());
    (0..retries).find_map(|_| once().inspect_err(complain).ok()).map_or_else(once, Ok)
}

fn against_canned(
    contender: Contender,
    program: &Path,
    job: &Job,
    patience: Duration,
) -> Result<Sample> {
    let listener = TcpListener::bind((tls::HOST, 0))?;
    let scheme = if job.tls { "amqps" } else { "amqp" };
    let url = format!("{scheme}://guest:guest@{}/%2f", listener.local_addr()?);
    let mut command = contender.command(program, job, &url);
    let (config, root) = job.tls.then(tls::self_signed).unzip();
    command.envs(root.as_ref().map(|root| (tls::ROOT_VARIABLE, root.path())));
    thread::scope(|scope| {
        let server = scope.spawn(|| {
            canned::serve(&listener, config, job).map(|()| ThreadTime::now().as_duration())
        });
        let sample = sample(command, job, patience);
        // This ends an accept that waits for a contender that has failed.
        SockRef::from(&listener).shutdown(std::net::Shutdown::Both).ok();
        let served = server.join().map_err(|_| "the server refused it")?;
        let sample = sample?;
        Ok(Sample { server_cpu: Some(served?), ..sample })
    })
}

fn against_broker(
    contender: Contender,
    program: &Path,
    job: &Job,
    url: &str,
    patience: Duration,
) -> Result<Sample> {
    let connection = blocking::connect(url)?;
    let channel = connection.open_channel()?;
    channel.delete_queue(QUEUE)?;
    channel.declare_queue(QUEUE)?;
    if job.work.consumes() {
        let (bodies, properties) = (Vec::from_iter(job.bodies()), job.properties().transient());
        for body in bodies.iter().cycle().take(job.count) {
            channel.publish("", QUEUE, Content::new(body).properties(&properties))?;
        }
        channel.wait_for_confirms()?;
    }
    let sample = sample(contender.command(program, job, url), job, patience);
    let left = channel.delete_queue(QUEUE)? as usize;
    connection.close()?;
    let sample = sample?;
    expect("messages in the queue", left, if job.work.consumes() { 0 } else { job.count })?;
    Ok(sample)
}

fn sample(mut command: Command, job: &Job, patience: Duration) -> Result<Sample> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let (stdout, (sender, output)) = (child.stdout.take().unwrap(), mpsc::channel());
    thread::spawn(move || sender.send(read_to_string(stdout)));
    let output = output.recv_timeout(patience);
    if output.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    let output = output.map_err(|_| format!("it took over {patience:.0?}"))??;
    let sample = Sample::parse(&output, job.count).filter(|_| status.success());
    let sample = sample.ok_or_else(|| format!("it ended with {status}"))?;
    expect("bytes read", sample.read, job.bytes_to_read())?;
    expect("latencies", sample.latencies.len(), if job.paced { job.count } else { 0 })?;
    Ok(sample)
}

fn expect(what: &str, found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(format!("{found} {what}, not {expected}").into()) }
}
