//! Random steps, valid and not, taken against the model and against RabbitMQ, which must agree.
//!
//! `DIFFERENTIAL_SEEDS=100..900` picks the seeds. The model goes first, and RabbitMQ is then given
//! time to reach the same state, so nothing depends on how fast it is.

mod channel;
mod generator;
mod quorum;
mod side;

use self::channel::ChannelState;
use self::generator::Generator;
use self::quorum::QuorumGenerator;
use self::side::{CHANNELS, ChannelCommand, Observation, Side};
use crate::support::*;

const STEPS: usize = 250;
/// How long RabbitMQ may take to reach the model's state.
const SETTLING: Duration = Duration::from_secs(5);

trait Steps {
    /// A planned step or a random one. `None` if the dice fell on one that cannot be taken now.
    fn try_step(&mut self) -> Option<ChannelCommand>;

    fn channel(&mut self, channel: usize) -> &mut ChannelState;

    /// Starts a channel anew, after its close.
    fn reset(&mut self, channel: usize);

    fn on_queue_gone(&mut self, _queue: &str) {}

    fn next_step(&mut self) -> ChannelCommand {
        std::iter::repeat_with(|| self.try_step()).flatten().next().unwrap()
    }

    /// Keeps track of what later steps may refer to.
    fn learn(&mut self, step: &ChannelCommand, observation: &Observation) {
        match observation.reply.as_ref().map(|reply| (kind_of(reply), reply)) {
            Ok((MethodKind::ChannelCloseOk, _)) | Err((Soft(_), ..)) => self.reset(step.channel),
            Ok((MethodKind::ConnectionCloseOk, _)) | Err(_) => {
                (step.channel % 2..CHANNELS).step_by(2).for_each(|channel| self.reset(channel))
            }
            Ok((_, reply)) => self.channel(step.channel).learn(&step.command, reply),
        }
        for (channel, heard) in &observation.events {
            self.channel(*channel).hear(heard);
        }
        for (queue, _) in observation.counts.iter().filter(|(_, counts)| counts.is_err()) {
            self.on_queue_gone(queue);
        }
    }

    fn cleanup(&self) -> impl Iterator<Item = Method<'static>>;
}

/// Takes a seed, a prefix for names, and whether the broker is RabbitMQ 3.
type NewSteps<G> = fn(u64, &str, bool) -> G;

fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or("0..20".into());
    let (start, end) = range.split_once("..").expect("DIFFERENTIAL_SEEDS is like 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Fails with the story of a disagreement.
fn compare<G: Steps>(site: &Site, seed: u64, new: NewSteps<G>) -> Result<(), String> {
    let (simulation, is_old) = (Simulation::new(), site.is_rabbitmq_3());
    let (connect_ours, connect_theirs) = (|| simulation.connect(), || site.connect());
    let (mut ours, mut theirs) =
        (Side::new(&connect_ours, is_old), Side::new(&connect_theirs, is_old));
    let prefix = fresh() + "-";
    let (mut generator, mut story) = (new(seed, &prefix, is_old), Vec::new());
    let queues =
        || Vec::from_iter(simulation.model().queues().iter().map(|info| info.name.to_string()));

    let mut take = |step: ChannelCommand, generator: &mut G| {
        let mut watched = queues();
        let mut expected = ours.take(&step);
        watched.extend(queues());
        watched.sort();
        watched.dedup();
        ours.observe(&mut expected, &watched);

        let mut found = theirs.take(&step);
        let agrees = found.reply == expected.reply
            && comes_true(SETTLING, || {
                theirs.observe(&mut found, &watched);
                found == expected
            });
        story.push(format!("{step:?}\n    {expected}"));
        generator.learn(&step, &expected);
        agrees
            .then_some(())
            .ok_or_else(|| format!("{}\n but RabbitMQ:\n    {found}", story.join("\n")))
    };
    let outcome = (0..STEPS).try_for_each(|_| take(generator.next_step(), &mut generator));
    let mut cleaner = site.connect();
    // An exclusive queue is refused, and goes with its connection.
    generator.cleanup().for_each(|request| drop(cleaner.ask(request)));
    outcome.map_err(|story| story.replace(&prefix, ""))
}

mod rabbitmq {
    use super::*;

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn differential_steps_get_the_same_answers() {
        compare_all(Generator::new);
    }

    #[test]
    #[ignore = "needs RabbitMQ"]
    fn differential_steps_on_quorum_queues_get_the_same_counts() {
        // RabbitMQ 3 returns in another order, and exceeds the prefetch after a drop at the limit.
        if !Site::rabbitmq().is_rabbitmq_3() {
            compare_all(|seed, prefix, _| QuorumGenerator::new(seed, prefix));
        }
    }

    fn compare_all<G: Steps>(new: NewSteps<G>) {
        let (site, mut steps, mut failed) = (Site::rabbitmq(), 0, Vec::new());
        for seed in seeds() {
            match compare(&site, seed, new) {
                Ok(()) => steps += STEPS,
                Err(story) => {
                    println!("== seed {seed}\n{story}");
                    failed.push(seed);
                }
            }
            if failed.len() == 8 {
                break;
            }
        }
        println!("agreed on {steps} steps");
        assert!(failed.is_empty(), "these seeds disagree: {failed:?}");
    }
}
