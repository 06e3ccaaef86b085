//! Runs one contender once, in a process of its own, and checks that every message arrived.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use amqp_sansio_adapters::{Content, blocking};

use crate::canned;
use crate::contenders::Contender;
use crate::job::{Job, QUEUE, Sample, Work};

static RABBITMQ_C: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = std::env::current_exe().unwrap().with_file_name("rabbitmq-c");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/contenders/rabbitmq_c.c");
    let built = Command::new("cc").args(["-O2", source, "-lrabbitmq", "-o"]).arg(&program).status();
    assert!(
        built.is_ok_and(|status| status.success()),
        "rabbitmq-c needs a C compiler and librabbitmq-dev"
    );
    program
});

/// Uses the canned server if the job has no URL.
pub fn run(contender: Contender, job: &Job) -> Sample {
    let once = || {
        if job.url.is_empty() {
            against_canned(contender, job)
        } else {
            against_broker(contender, job)
        }
    };
    // amiquip's I/O thread sometimes dies under load. A peer may try again; ours may not.
    let retries = if contender.is_peer() { 5 } else { 0 };
    (0..retries).find_map(|_| std::panic::catch_unwind(once).ok()).unwrap_or_else(once)
}

fn against_canned(contender: Contender, job: &Job) -> Sample {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let job = Job {
        url: format!("amqp://guest:guest@{}/%2f", listener.local_addr().unwrap()),
        ..job.clone()
    };
    let served = job.clone();
    let server = std::thread::spawn(move || canned::serve(listener.accept()?.0, &served));
    let sample = spawn(contender, &job);
    let expected = if job.work == Work::Consume { 0 } else { job.count };
    assert_eq!(
        server.join().unwrap().unwrap(),
        expected,
        "{contender:?} must publish or ack every message"
    );
    sample
}

fn against_broker(contender: Contender, job: &Job) -> Sample {
    let connection = blocking::connect(&job.url).unwrap();
    let channel = connection.open_channel().unwrap();
    channel.delete_queue(QUEUE).and(channel.declare_queue(QUEUE)).unwrap();
    if job.work.consumes() {
        let shape = job.shape();
        let properties = shape.properties();
        for _ in 0..job.count {
            channel.publish("", QUEUE, Content::new(&shape.body).properties(&properties)).unwrap();
        }
        channel.wait_for_confirms().unwrap();
    }
    let sample = spawn(contender, job);
    let expected = if job.work.consumes() { 0 } else { job.count };
    assert_eq!(
        channel.delete_queue(QUEUE).unwrap() as usize,
        expected,
        "{contender:?} must publish or ack every message"
    );
    connection.close().unwrap();
    sample
}

fn spawn(contender: Contender, job: &Job) -> Sample {
    let mut command = Command::new(match contender {
        Contender::RabbitmqC => RABBITMQ_C.clone(),
        _ => std::env::current_exe().unwrap(),
    });
    if contender != Contender::RabbitmqC {
        command.args(["contend", &contender.name()]);
    }
    let output = command.args(job.to_args()).stderr(Stdio::inherit()).output().unwrap();
    let sample = Sample::parse(&String::from_utf8_lossy(&output.stdout))
        .unwrap_or_else(|| panic!("{contender:?} failed"));
    assert_eq!(
        sample.read,
        if job.work.consumes() { job.bytes_to_read() } else { 0 },
        "{contender:?} must read everything"
    );
    sample
}
